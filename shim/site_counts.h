// Finds one lane's CallCounts by call and stack. Only the lane's current thread uses it.
#pragma once

#include <cstdint>
#include <utility>

#include "shim/format/records.h"
#include "shim/system/kernel.h"

namespace gputrace::shim {

// All zeros is the empty table.
class SiteCounts {
public:
    [[gnu::always_inline]] format::CallCounts* find(format::CallId call, format::StackId stack) const {
        return slots_ == nullptr ? nullptr : slot_for(key_of(call, stack)).counts;
    }

    // False once there are too many sites. Further ones are then counted by call alone.
    bool make_room() {
        if (used_ * 2 < capacity_) return true;
        const uint32_t capacity = capacity_ == 0 ? kFewestSlots : capacity_ * 4;
        auto* fresh =
            static_cast<Slot*>(capacity <= kMostSlots ? kernel::allocate(capacity * sizeof(Slot)) : nullptr);
        if (fresh == nullptr) return false;
        Slot* old = std::exchange(slots_, fresh);
        const uint32_t old_capacity = std::exchange(capacity_, capacity);
        for (uint32_t i = 0; i < old_capacity; ++i) {
            if (old[i].counts != nullptr) slot_for(old[i].key) = old[i];
        }
        if (old != nullptr) kernel::release(old, old_capacity * sizeof(Slot));
        return true;
    }

    // After make_room.
    void add(format::CallId call, format::StackId stack, format::CallCounts* counts) {
        const uint64_t key = key_of(call, stack);
        ++used_;
        slot_for(key) = {key, counts};
    }

    // For a forked child, whose counts have to be in its own file.
    void abandon() { *this = {}; }

private:
    static constexpr uint32_t kFewestSlots = 256;
    static constexpr uint32_t kMostSlots = 16384;

    struct Slot {
        uint64_t key;
        format::CallCounts* counts;
    };

    static uint64_t key_of(format::CallId call, format::StackId stack) {
        return uint64_t(call) << 32 | uint32_t(stack);
    }

    [[gnu::always_inline]] Slot& slot_for(uint64_t key) const {
        for (uint64_t at = key * 0x9e3779b97f4a7c15 >> 48;; ++at) {
            Slot& slot = slots_[at & (capacity_ - 1)];
            if (slot.key == key || slot.counts == nullptr) return slot;
        }
    }

    Slot* slots_;
    uint32_t capacity_;
    uint32_t used_;
};

}  // namespace gputrace::shim
