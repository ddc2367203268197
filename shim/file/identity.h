#pragma once

#include "shim/format/file.h"

namespace gputrace::shim {

// Host, boot, command line and the listed variables. A forked child has its parent's.
void describe_program(format::FileHeader& header, char* const* environment);
void inherit_program(format::FileHeader& header, const format::FileHeader& parent);

// Where Python code last gave this signal a handler, for FileHeader::python_handlers.
void set_python_handler(format::FileHeader& header, int signal, format::StackId stack);

// Whether a profiler's library is likely to be in the process. Known once the program is described.
bool is_under_profiler();

// What tells this process from others with its pid.
void describe_process(format::FileHeader& header);

}  // namespace gputrace::shim
