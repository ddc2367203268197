// Python stacks. A thread inside a hook can read its own frames without the GIL: nothing advances them,
// and they keep their code objects alive. No reference count is touched.
#pragma once

#include <cstdint>

#include "interposers/python/interpreter.h"
#include "interposers/python/roles.h"
#include "shim/thread.h"

namespace gputrace::interposers::python {

void start_reading_frames();

// Whether this state of the calling thread's has frames, and the interpreter is not about to free them. From
// 3.13.
bool runs_code(const void* state);

// Whether the calling thread could be setting a handler for a signal, and its frames can be asked.
bool may_run_handlers(const shim::Thread& thread);

// Of the calling thread's innermost Python function, or one of its three callers. Only with the GIL.
Role role_of_caller(unsigned levels_up = 0);

// Whether that role is Role::checks_ownership. Quicker, as every wait and notification asks.
bool is_checking_ownership();

// Of the whole stack, given that of the hook that asks.
Role role_at(format::StackId stack);

// A local variable of the function that called the innermost one, or of one further out; or null. Only with
// the GIL.
Object* local_of_caller(unsigned index, unsigned levels_up = 1);

// Whether it is on the calling thread's stack.
bool is_own_frame(const char* frame);

// The offset of a format::kPythonFrame node, for the instruction at this byte of a live code object.
uint64_t describe_frame(Object* code, int position);

// At exit, the interpreter frees the frames of daemon threads that may be reading them.
void before_freeing();

// A program that embeds Python can unload it once it is finalized. Stops reading frames if so, and then
// returns true, and after_unloading() must follow. Reading resumes if the interpreter is still there.
bool before_unloading();
void after_unloading();

}  // namespace gputrace::interposers::python
