#pragma once

#include <algorithm>
#include <atomic>
#include <bit>
#include <cstdint>

#include "shim/system/kernel.h"

namespace gputrace::shim {

// Installs `bytes` of zeros in an empty `slot`, unless another thread does so first.
template <class T>
[[gnu::cold]] T* install(std::atomic<T*>& slot, size_t bytes) {
    T* installed = nullptr;
    // A fork copies an entry for each page, and an index is touched all over.
    T* fresh = static_cast<T*>(bytes % arch::kHugePageSize == 0 ? kernel::allocate_huge(bytes)
                                                                : kernel::allocate(bytes));
    if (fresh == nullptr || slot.compare_exchange_strong(installed, fresh)) return fresh;
    kernel::release(fresh, bytes);
    return installed;
}

template <class T>
T* allocate_once(std::atomic<T*>& slot, size_t bytes) {
    // acquire: pairs with the exchange in install.
    T* installed = slot.load(std::memory_order_acquire);
    return installed != nullptr ? installed : install(slot, bytes);
}

// Takes the next number from `counter`, or returns 0 if that would reach `limit`.
inline uint32_t next_below(std::atomic<uint32_t>& counter, uint32_t limit) {
    if (counter.load(std::memory_order_relaxed) + 1 >= limit) return 0;
    const uint32_t number = counter.fetch_add(1, std::memory_order_relaxed) + 1;
    return number < limit ? number : 0;
}

// A lock-free array in private memory that grows by blocks. Elements start as zeros, never move and are
// never unmapped, so a stale index is always safe to read. Index 0 means "none".
template <class T, uint32_t Capacity, size_t BlockBytes = 64 << 10>
class Pool {
public:
    // A new element's index, or 0.
    uint32_t add() {
        const uint32_t index = next_below(count_, Capacity);
        return index != 0 && ensure(index) != nullptr ? index : 0;
    }

    // For elements whose indexes are chosen elsewhere.
    T* ensure(uint32_t index) {
        if (index >= Capacity) return nullptr;
        // acquire: pairs with the exchange in install.
        T* block = blocks_[index / kPerBlock].load(std::memory_order_acquire);
        if (block == nullptr) [[unlikely]] {
            block = add_block(index / kPerBlock);
        }
        return block == nullptr ? nullptr : block + index % kPerBlock;
    }

    // relaxed: whoever passed on the index also published its block.
    T& operator[](uint32_t index) const {
        return blocks_[index / kPerBlock].load(std::memory_order_relaxed)[index % kPerBlock];
    }

    uint32_t count() const { return std::min(count_.load(std::memory_order_relaxed), Capacity - 1); }

    // Visits what add() has returned, and perhaps elements that are still all zeros.
    template <class Visit>
    void for_each(Visit visit) const {
        for (uint32_t index = 1, last = count(); index <= last; ++index) {
            // acquire: pairs with allocate_once.
            T* block = blocks_[index / kPerBlock].load(std::memory_order_acquire);
            if (block != nullptr) visit(block[index % kPerBlock]);
        }
    }

    // For a forked child: starts again. The old blocks stay mapped, shared with the parent.
    void abandon() {
        // Only what was used, since each page that a child touches costs it a fault.
        if (count_.load(std::memory_order_relaxed) != 0) count_.store(0, std::memory_order_relaxed);
        if (reach_.load(std::memory_order_relaxed) == 0) return;
        for (uint32_t block = reach_.exchange(0); block-- > 0;)
            blocks_[block].store(nullptr, std::memory_order_relaxed);
    }

private:
    static constexpr uint32_t kPerBlock = std::bit_ceil(std::max<size_t>(1, BlockBytes / sizeof(T)));

    [[gnu::cold]] T* add_block(uint32_t block) {
        for (uint32_t reach = reach_.load();
             reach <= block && !reach_.compare_exchange_weak(reach, block + 1);) {
        }
        return install(blocks_[block], kPerBlock * sizeof(T));
    }

    std::atomic<uint32_t> count_;
    std::atomic<uint32_t> reach_;  // blocks from here up are null
    std::atomic<T*> blocks_[(Capacity + kPerBlock - 1) / kPerBlock];
};

}  // namespace gputrace::shim
