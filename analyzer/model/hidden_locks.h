// The locks that no hook sees being taken, known by the stack of a thread that waits for one.
#pragma once

#include "analyzer/model/run.h"

namespace gputrace {

enum class HiddenLock { none, loader, static_initializer, once, inside_libc };

// For a thread that was seen waiting on a futex.
HiddenLock hidden_lock_of(const Run& run, const Sighting& seen);

// The function through which the stack entered libc, or nothing for one that has no name or is `syscall`.
std::string entry_into_libc(const Stack& stack);

// Python's lock on a module that is being imported.
bool waits_for_import_lock(const Run& run, const Thread& thread);

}  // namespace gputrace
