#pragma once

#include <map>
#include <vector>

#include "analyzer/model/run.h"

namespace gputrace {

// Threads that have not ended, by process.
class Crews {
public:
    explicit Crews(const Run& run);
    const std::vector<ThreadId>& of(ProcessId process) const { return threads_[size_t(process)]; }

    // Those of the waiter's peers that could read, write or close the descriptor that it waits for.
    std::vector<ThreadId> at_other_end(ThreadId waiter) const;

    // The main threads of the children that were alive at the snapshot.
    std::vector<ThreadId> children_of(ProcessId process) const;

    // Those that could be a pool's workers: its own threads, and then those.
    std::vector<ThreadId> with_children(ProcessId process) const;

private:
    const Run& run_;
    std::vector<std::vector<ThreadId>> threads_;
    std::multimap<ProcessId, ThreadId> children_;
};

}  // namespace gputrace
