// Python's threads: their names, and joining them. All of this runs with the GIL.
#pragma once

#include "interposers/hook.h"
#include "interposers/python/interpreter.h"

namespace gputrace::interposers::python {

// Copies the name of the calling thread's threading.Thread, if that is registered yet.
[[gnu::cold]] void learn_thread_name();

// Before 3.13 a thread is joined through a lock that it takes as it starts, and that is released when
// it ends.
[[gnu::cold]] void mark_thread(const shim::Thread& thread, const Object* lock);
void forget_thread_mark(const Object* lock);

// The pthread_t that this lock marks, or 0.
[[gnu::cold]] uint64_t thread_marked_by(const Object* lock);
[[gnu::cold]] void note_joined(const Object* lock, const Call& call);

}  // namespace gputrace::interposers::python
