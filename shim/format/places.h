// The trace format: who has the places of a counting semaphore.
#pragma once

#include <cstdint>

#include "shim/format/records.h"

namespace gputrace::format {

// Table::places: how often one thread has taken one semaphore from one stack, less the posts of its own that
// have followed. A post undoes the thread's latest take. The oldest give way.
struct PlaceRecord {
    static constexpr int32_t kBeingWritten = -1;
    // The semaphore has been posted by a thread that had not taken it, so its other records mean nothing.
    static constexpr int32_t kHandedOver = -2;

    LockId semaphore;  // of a threading.Semaphore, its condition's lock
    Ticks time;
    ThreadSerial thread;
    int32_t tid;
    StackId stack;
    int32_t kept;             // commit: a count, or one of the above
    uint64_t has_given_back;  // any place of this semaphore's
};
static_assert(sizeof(PlaceRecord) == 40);

}  // namespace gputrace::format
