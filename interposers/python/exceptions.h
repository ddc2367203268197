#pragma once

#include <cstdint>

#include "interposers/python/interpreter.h"

namespace gputrace::interposers::python {

bool is_main_thread();

// As sys.exc_info has it, or null. With the GIL, and outside a Call.
Reference handled_exception();

// Hydra, for one, catches a job's exception and leaves with status 1. In the main thread, with the GIL and
// outside a Call.
void note_exception_behind_exit(int32_t status);

// A program's own sys.excepthook need not call the original, but the interpreter keeps the exception in
// sys.last_value. Call this with the GIL and outside a Call, where the main thread may be shutting down.
[[gnu::cold]] void look_for_last_exception();

}  // namespace gputrace::interposers::python
