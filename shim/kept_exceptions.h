// The exceptions that futures keep. Only with the GIL, which makes for one writer at a time.
#pragma once

#include <string_view>

#include "shim/format/kept_exceptions.h"

namespace gputrace::shim {

void note_kept_exception(format::LockId future, int32_t tid, format::StackId stack, std::string_view type,
                         std::string_view message);

// The program has asked for that future's outcome.
void forget_kept_exception(format::LockId future);

void restart_kept_exceptions_after_fork();

}  // namespace gputrace::shim
