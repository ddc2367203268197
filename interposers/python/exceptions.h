#pragma once

namespace gputrace::interposers::python {

// A program's own sys.excepthook need not call the original, but the interpreter keeps the exception in
// sys.last_value. Call this with the GIL and outside a Call, where the main thread may be shutting down.
[[gnu::cold]] void look_for_last_exception();

}  // namespace gputrace::interposers::python
