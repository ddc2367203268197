// The trace format: what Python tasks raised, that their futures keep.
#pragma once

#include <cstdint>

#include "shim/format/records.h"

namespace gputrace::format {

// In place of a future: what the main thread was handling when it left with status 1.
inline constexpr LockId kHandledAtExit = LockId::none;

// Table::kept_exceptions: the exception in a future, or in a pool's result, that nobody has asked for. The
// oldest give way. A job can have any number, so their text is here and not in Table::text.
struct KeptExceptionRecord {
    Ticks time;     // commit
    LockId future;  // its condition's lock, or kHandledAtExit
    StackId stack;  // where it was raised; none if that was in another process
    int32_t tid;    // of the thread that stored it
    char type[64];
    char message[1952];
};
static_assert(sizeof(KeptExceptionRecord) == 2040);

}  // namespace gputrace::format
