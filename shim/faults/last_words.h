// Why a process aborted: the C++ exception that nothing caught, or libc's message.
#pragma once

#include <cstdint>

#include "shim/format/faults.h"

namespace gputrace::shim {

// Where this thread called abort from, unless that was inside libc.
[[gnu::tls_model("initial-exec")]] inline constinit thread_local uintptr_t abort_caller = 0;

// Follows the program's pointers, so it must be guarded.
void read_last_words(format::CrashRecord& record);

}  // namespace gputrace::shim
