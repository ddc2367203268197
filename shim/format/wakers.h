// The trace format: who ends the waits that have no holder.
#pragma once

#include <cstdint>

#include "shim/format/file.h"

namespace gputrace::format {

enum class SignalKind : uint32_t {
    signalled = 1,  // a condition variable, posted a semaphore, or came to a barrier
    released,       // a Python lock, as every use of a Condition, Event or Queue ends by doing
    checked,        // took the mutex with which it then waited on a condition variable; or made a barrier
};

// Table::signals: the latest time that one thread did one thing to one object. The oldest give way.
// Two threads can write one record at once, so it has a checksum in place of a commit.
struct SignalRecord {
    uint64_t object;  // the address of a condition variable or barrier, or else a LockId
    Ticks time;
    ThreadSerial thread;
    StackId stack;
    uint32_t count;
    SignalKind kind;
    uint64_t check;

    constexpr uint64_t checksum() const {
        constexpr uint64_t kOdd = 0x9e3779b97f4a7c15;
        return ((object * kOdd + time) * kOdd + (uint64_t(thread) << 32 | uint32_t(stack))) * kOdd +
               uint64_t(kind);
    }
};
static_assert(sizeof(SignalRecord) == 40);

}  // namespace gputrace::format
