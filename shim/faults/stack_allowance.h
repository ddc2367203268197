// A stack stays in the file for good, and a recursive program has ever new ones. So those that are taken only
// in case of a crash are limited.
#pragma once

#include <atomic>
#include <cstdint>

#include "shim/format/file.h"

namespace gputrace::shim {

template <uint32_t Most>
class StackAllowance {
public:
    bool has_room() const { return used_.load(std::memory_order_relaxed) < Most; }

    // Ids rise as stacks are stored.
    format::StackId count(format::StackId stack) {
        if (stack > newest_.load(std::memory_order_relaxed)) {
            newest_.store(stack, std::memory_order_relaxed);
            used_.fetch_add(1, std::memory_order_relaxed);
        }
        return stack;
    }

private:
    // relaxed, both: they only keep a rough count.
    std::atomic<format::StackId> newest_;
    std::atomic<uint32_t> used_;
};

}  // namespace gputrace::shim
