// A wait that no signal has ever ended has no signaller on record. Threads and source lines suggest one.
#pragma once

#include "analyzer/diagnoses/finding.h"
#include "analyzer/model/main_line.h"

namespace gputrace {

// At a latch, a barrier, an atomic or a condition, for threads that it has started.
bool awaits_ended_threads(const Run& run, const MainLine& line, ThreadId id);

// At a primitive of Python's threading or queue, of which a forked process has its own.
bool awaits_what_a_fork_copies(const Run& run, ThreadId id);

void blame_those_who_never_signalled(const Run& run, const MainLine& line, ThreadId waiter, Finding& finding);

}  // namespace gputrace
