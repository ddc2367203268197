// Python stacks. A thread inside a hook can read its own frames without the GIL: nothing advances them,
// and they keep their code objects alive. No reference count is touched.
#pragma once

#include <cstdint>

#include "interposers/python/interpreter.h"
#include "shim/format/file.h"

namespace gputrace::interposers::python {

// Functions of the standard library that use a lock, or an exception, in a way of their own.
enum class Role : uint8_t {
    none,
    waits_for_signal,  // Condition.wait, on a lock that it has just made and taken
    marks_thread,      // takes the lock that is released when this thread ends
    joins_thread,      // waits for that lock
    starts_thread,
    reports_thread_failure,
    prints_exception,
    starts_process,
};

void start_reading_frames();

// Of the calling thread's innermost Python function, or one of its callers. Only with the GIL.
Role role_of_caller(unsigned levels_up = 0);

// The same, faster, given the stack of the hook that asks.
Role role_at(format::StackId stack);

// The offset of a format::kPythonFrame node, for the instruction at this byte of a live code object.
uint64_t describe_frame(Object* code, int position);

// At exit, the interpreter frees the frames of daemon threads that may be reading them.
void before_unmapping();

// A program that embeds Python can unload it once it is finalized. Stops reading frames if so, and then
// returns true, and after_unloading() must follow. Reading resumes if the interpreter is still there.
bool before_unloading();
void after_unloading();

}  // namespace gputrace::interposers::python
