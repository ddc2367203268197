// Uncaught Python exceptions.
#pragma once

#include <string_view>

#include "shim/thread.h"

namespace gputrace::shim {

void note_exception(Thread& thread, format::StackId stack, std::string_view type, std::string_view message);

void restart_exceptions_after_fork();

}  // namespace gputrace::shim
