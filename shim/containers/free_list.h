#pragma once

#include <algorithm>
#include <atomic>
#include <cstdint>

#include "shim/containers/pool.h"

namespace gputrace::shim {

// A lock-free stack of indexes that can be used again. With a `Delay`, an index becomes available only
// after that many later ones, which keeps the records of what ended recently in the trace.
template <uint32_t Capacity, uint32_t Delay = 0>
class FreeList {
public:
    void push(uint32_t index) {
        if constexpr (Delay != 0) {
            // acq_rel: hands the record's last writes to the thread that pushes it on.
            index = delayed_[turn_.fetch_add(1, std::memory_order_relaxed) % Delay].exchange(
                index, std::memory_order_acq_rel);
            if (index == 0) return;
        }
        std::atomic<uint32_t>* link = links_.ensure(index);
        if (link == nullptr) return;
        uint64_t top = top_.load(std::memory_order_relaxed);
        // release: pairs with the acquires in pop.
        do {
            link->store(uint32_t(top), std::memory_order_relaxed);
        } while (!top_.compare_exchange_weak(top, after(top, index), std::memory_order_release,
                                             std::memory_order_relaxed));
    }

    // An index, or 0.
    uint32_t pop() {
        // acquire: pairs with the release in push.
        uint64_t top = top_.load(std::memory_order_acquire);
        while (uint32_t(top) != 0) {
            const uint32_t next = links_[uint32_t(top)].load(std::memory_order_relaxed);
            if (top_.compare_exchange_weak(top, after(top, next), std::memory_order_acquire)) break;
        }
        return uint32_t(top);
    }

    // For a forked child.
    void abandon() {
        if (uint32_t(top_.load(std::memory_order_relaxed)) != 0) top_.store(0, std::memory_order_relaxed);
        if (turn_.load(std::memory_order_relaxed) == 0) return;
        const uint64_t turns = turn_.exchange(0, std::memory_order_relaxed);
        std::fill_n(delayed_, std::min<uint64_t>(turns, Delay), 0);
    }

private:
    // The upper half counts changes, so that a pop notices an index that left and came back.
    static uint64_t after(uint64_t top, uint32_t index) { return ((top >> 32) + 1) << 32 | index; }

    std::atomic<uint64_t> top_;
    std::atomic<uint64_t> turn_;
    std::atomic<uint32_t> delayed_[Delay == 0 ? 1 : Delay];
    Pool<std::atomic<uint32_t>, Capacity> links_;
};

}  // namespace gputrace::shim
