// How the children that failed were last seen.
#pragma once

#include "analyzer/model/run.h"
#include "analyzer/read/recording.h"

namespace gputrace {

// The last event of a process's main thread, or the call by which it exited or killed itself; and any other
// killer. For a run that has a snapshot or an exception, or has failed.
void add_last_words(const read::Recording& recording, Run& run);

// A process's main thread counts as joined by whoever reaped it.
bool was_joined_by_a_main_thread(const Run& run, const Thread& thread);

// By a fork, or by multiprocessing.
bool was_started_as_worker(const Process& child);

// That, or it runs the same program as `relative`.
bool may_be_worker(const Process& child, const Process& relative);

// Whether the job told it to end, or stopped reading its output.
bool was_dismissed(const Run& run, const LastWords& words);

inline bool was_killed_by_parent(const LastWords& words) {
    return words.killer_tid != 0 && words.killer_stack.process != words.process;
}

}  // namespace gputrace
