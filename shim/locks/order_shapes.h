// The private side of the lock-order facts.
#pragma once

#include <atomic>
#include <cstdint>

#include "shim/containers/pool.h"
#include "shim/file/mapped_table.h"
#include "shim/thread.h"

namespace gputrace::shim {

inline constexpr uint32_t kMostFacts = 16384;

// One thread, between two of its creates or joins, that has shown a Shape.
struct Witness {
    std::atomic<const Thread*> thread;
    std::atomic<format::Ticks> since;
    std::atomic<uint64_t> rounds;  // as in the fact
    Stored<format::OrderFact> fact;

    // Once the thread has moved on, the witness can make way without being recorded again.
    bool is_past() const {
        const Thread* who = thread.load(std::memory_order_relaxed);
        return who == nullptr ||
               who->since.load(std::memory_order_relaxed) != since.load(std::memory_order_relaxed);
    }
};

// A lock and the set of locks held around it. The first witnesses are kept for good, and the others
// make way for later ones, so that a program with a thread per task fills nothing up.
struct Shape {
    static constexpr unsigned kKept = 4;
    std::atomic<uint64_t> hash;  // 0 while unused
    uint32_t index;
    uint32_t held_count;
    format::LockId taken;
    format::LockId held[format::OrderFact::kMostHeld];
    Witness witnesses[8];
};

inline constinit Pool<Shape, kMostFacts> shapes{};

}  // namespace gputrace::shim
