// Where a Python program decides to leave. By the time that its process ends, those frames have gone, and
// nothing prints them.
#pragma once

#include "interposers/python/interpreter.h"

namespace gputrace::interposers::python {

// That which a SystemExit with this tuple of arguments asks for.
int32_t exit_status_of(Object* arguments);

}  // namespace gputrace::interposers::python
