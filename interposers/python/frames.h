// Adds the calling thread's Python frames to each stack that the recorder takes, and remembers the results.
#pragma once

#include "interposers/python/roles.h"
#include "shim/thread.h"

namespace gputrace::interposers::python {

void start_reading_frames();

// Whether the calling thread could be setting a handler for a signal, and its frames can be asked.
bool may_run_handlers(const shim::Thread& thread);

// Of the whole stack, given that of the hook that asks.
Role role_at(format::StackId stack);

// At exit, the interpreter frees the frames of daemon threads that may be reading them.
void before_freeing();

// Around a dlclose, by which a program that embeds Python can unload it. The first stops reading frames if
// Python has been finalized, and returns whether it did. They are read again if the interpreter is still
// there.
bool before_unloading();
void after_unloading(bool has_suspended);

}  // namespace gputrace::interposers::python
