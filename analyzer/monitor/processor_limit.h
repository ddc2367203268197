// At a hard RLIMIT_CPU, which `ulimit -t` sets along with the soft one, the kernel sends SIGKILL and leaves
// no record of why.
#pragma once

#include "analyzer/monitor/proc.h"
#include "analyzer/read/observations.h"

namespace gputrace::monitor {

using read::Monotonic;

class ProcessorLimit {
public:
    void sample(int32_t pid, Monotonic now);

    // For a process that has just been killed. `used` is its processor time, if that could still be read.
    bool was_reached(std::optional<uint64_t> used, Monotonic now) const;

private:
    uint64_t limit_ = 0;  // nanoseconds, or 0 for none
    uint64_t used_ = 0;
    Monotonic sampled_ = 0;
    double processors_ = 0;  // that it kept busy before that sample
};

}  // namespace gputrace::monitor
