#pragma once

#include <atomic>
#include <cstdint>

#include "shim/containers/free_list.h"
#include "shim/containers/hash_index.h"
#include "shim/containers/pool.h"

namespace gputrace::shim {

// A lock-free map from non-zero handles to values. The program's own order between creating, using and
// destroying a handle is what orders the accesses to its value.
template <class Value, uint32_t Capacity>
class HandleMap {
    auto has(uint64_t handle) const {
        return [this, handle](uint32_t index) {
            return entries_[index].handle.load(std::memory_order_relaxed) == handle;
        };
    }

public:
    Value* find(uint64_t handle) const {
        const uint32_t index = index_of(handle);
        return index == 0 ? nullptr : &entries_[index].value;
    }

    // Replaces any earlier value. Null if there is no room.
    Value* insert(uint64_t handle, const Value& value) {
        erase(handle);
        return find_or_insert(handle, value);
    }

    // For threads that may learn the same value at once.
    Value* find_or_insert(uint64_t handle, const Value& value) {
        uint32_t index = spare_.pop();
        if (index == 0) index = entries_.add();
        if (index == 0) return nullptr;
        entries_[index].value = value;
        entries_[index].handle.store(handle, std::memory_order_relaxed);
        const uint32_t winner = index_.insert(hash_of(handle), index, has(handle));
        if (winner != index) recycle(index);
        return winner != 0 ? &entries_[winner].value : nullptr;
    }

    // True if it was there.
    bool erase(uint64_t handle) {
        bool was_there = false;
        while (const uint32_t index = index_of(handle)) {
            if (index_.erase(hash_of(handle), index)) recycle(index);
            was_there = true;
        }
        return was_there;
    }

    template <class Visit>
    void for_each(Visit visit) const {
        entries_.for_each([&](Entry& entry) {
            if (const uint64_t handle = entry.handle.load(std::memory_order_relaxed))
                visit(handle, entry.value);
        });
    }

private:
    struct Entry {
        std::atomic<uint64_t> handle;
        Value value;
    };

    uint32_t index_of(uint64_t handle) const { return index_.find(hash_of(handle), has(handle)); }

    void recycle(uint32_t index) {
        entries_[index].handle.store(0, std::memory_order_relaxed);
        spare_.push(index);
    }

    Pool<Entry, Capacity> entries_;
    FreeList<Capacity> spare_;
    HashIndex index_;
};

}  // namespace gputrace::shim
