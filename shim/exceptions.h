// Uncaught Python exceptions. Only for the thread that has the GIL.
#pragma once

#include <string_view>

#include "shim/thread.h"

namespace gputrace::shim {

void note_exception(Thread& thread, format::StackId stack, std::string_view type, std::string_view message);

}  // namespace gputrace::shim
