// At a hard RLIMIT_CPU, which `ulimit -t` sets along with the soft one, the kernel sends SIGKILL and leaves
// no record of why.
#pragma once

#include "analyzer/monitor/proc.h"
#include "analyzer/read/observations.h"

namespace gputrace::monitor {

using read::Monotonic;

class ProcessorLimit {
public:
    // As often as deaths are looked for, so that little is left to estimate.
    void sample(int32_t pid, Monotonic now);

    // For a process that has just been killed, and may be a zombie.
    bool was_reached(int32_t pid, bool exists, Monotonic now) const;

private:
    uint64_t limit_ = 0;  // nanoseconds, or 0 for none
    uint64_t used_ = 0;
    Monotonic sampled_ = 0;
    double processors_ = 1;  // that it kept busy before that sample
};

}  // namespace gputrace::monitor
