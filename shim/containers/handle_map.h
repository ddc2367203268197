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
public:
    Value* find(uint64_t handle) const {
        const uint32_t index = index_of(handle);
        return index == 0 ? nullptr : &entries_[index].value;
    }

    // Replaces any earlier value. Null if there is no room.
    Value* insert(uint64_t handle, const Value& value) {
        erase(handle);
        uint32_t index = spare_.pop();
        if (index == 0) index = entries_.add();
        if (index == 0) return nullptr;
        entries_[index].value = value;
        entries_[index].handle.store(handle, std::memory_order_relaxed);
        return index_.insert(hash_of(handle), index, [](uint32_t) { return false; }) != 0
                   ? &entries_[index].value
                   : nullptr;
    }

    void erase(uint64_t handle) {
        const uint32_t index = index_of(handle);
        if (index == 0 || !index_.erase(hash_of(handle), index)) return;
        entries_[index].handle.store(0, std::memory_order_relaxed);
        spare_.push(index);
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

    uint32_t index_of(uint64_t handle) const {
        return index_.find(hash_of(handle), [&](uint32_t i) {
            return entries_[i].handle.load(std::memory_order_relaxed) == handle;
        });
    }

    Pool<Entry, Capacity> entries_;
    FreeList<Capacity> spare_;
    HashIndex index_;
};

}  // namespace gputrace::shim
