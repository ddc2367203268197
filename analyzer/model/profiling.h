// Which profiler the job ran under, and what is its rather than the job's.
#pragma once

#include <set>
#include <string>

#include "analyzer/model/resources.h"

namespace gputrace {

struct Run;

struct Profiling {
    std::string name;                 // "nsys", "nvprof", or an injected library's; empty if there was none
    std::set<std::string> libraries;  // file names of injected ones, beside those that are known by name
    std::set<ProcessId> processes;
    std::set<ThreadId> threads;
    uint64_t calls = 0;  // its own, which Run::calls leaves out
    ProcessId first_of_job{};

    bool is_present() const { return !name.empty(); }
    bool owns(ProcessId process) const { return processes.contains(process); }
    bool owns(ThreadId thread) const { return threads.contains(thread); }
    bool owns(const Frame& frame) const;

    // Whether the profiler's code, and not the job's, made the call or was running.
    bool owns(const Stack& stack) const;
};

// Last, when the rest of the run is known.
void mark_profiler(const read::Recording& recording, Run& run);

}  // namespace gputrace
