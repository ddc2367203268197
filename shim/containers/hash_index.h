#pragma once

#include <atomic>
#include <bit>
#include <cstdint>
#include <iterator>
#include <string_view>

#include "shim/containers/pool.h"

namespace gputrace::shim {

constexpr uint64_t hash_of(uint64_t a, uint64_t b = 0) {
    const __uint128_t product = __uint128_t(a ^ 0x2d358dccaa6c78a5) * (b ^ 0x8bb84b93962eacc9);
    return uint64_t(product) ^ uint64_t(product >> 64);
}

constexpr uint64_t hash_of_text(std::string_view text, uint64_t hash = 0) {
    for (const char c : text) hash = hash_of(hash, uint8_t(c));
    return hash;
}

// A lock-free map from hashes to indexes of records that are kept elsewhere. `matches(index)` says
// whether a record is the one wanted.
//
// A hash has one cache line of slots in each of a series of mostly growing levels, and takes the first
// free one. So nothing is ever moved or rehashed, and erasing needs no tombstone.
//
// Two threads that insert one key agree on the winner, unless a third erases another key from the same
// line at that moment. Then both entries stay, and find() returns the earlier one.
class HashIndex {
public:
    // An index, or 0.
    template <class Matches>
    uint32_t find(uint64_t hash, Matches matches) const {
        for (unsigned level = 0; level < kLevels; ++level) {
            // acquire: pairs with allocate_once.
            const Slot* slots = levels_[level].load(std::memory_order_acquire);
            if (slots == nullptr) break;
            const Slot* line = slots + line_of(hash, level);
            for (unsigned ways = ways_with_tag(line, hash); ways != 0; ways &= ways - 1) {
                // acquire: pairs with the exchange in insert, which publishes the record.
                const uint64_t entry = line[std::countr_zero(ways)].load(std::memory_order_acquire);
                if (has_tag(entry, hash) && matches(uint32_t(entry))) return uint32_t(entry);
            }
        }
        return 0;
    }

    // Returns `index`, or that of a matching record which got there first, or 0 if there is no room.
    template <class Matches>
    uint32_t insert(uint64_t hash, uint32_t index, Matches matches) {
        if (const uint32_t existing = find(hash, matches)) return existing;
        for (unsigned level = 0; level < kLevels; ++level) {
            Slot* slots = allocate_once(levels_[level], size_of(level) * sizeof(Slot));
            if (slots == nullptr) break;
            for (unsigned probe = 0; probe < kWays; ++probe) {
                Slot& slot = slots[line_of(hash, level) + probe];
                // acquire and the exchange's release: as in find.
                uint64_t entry = slot.load(std::memory_order_acquire);
                if (entry == 0 && slot.compare_exchange_strong(entry, entry_for(hash, index))) return index;
                if (has_tag(entry, hash) && matches(uint32_t(entry))) return uint32_t(entry);
            }
        }
        return 0;
    }

    // True if this call removed it.
    bool erase(uint64_t hash, uint32_t index) {
        bool erased = false;
        for (unsigned level = 0; level < kLevels; ++level) {
            // acquire: pairs with allocate_once.
            Slot* slots = levels_[level].load(std::memory_order_acquire);
            for (unsigned probe = 0; slots != nullptr && probe < kWays; ++probe) {
                Slot& slot = slots[line_of(hash, level) + probe];
                uint64_t entry = entry_for(hash, index);
                if (slot.load(std::memory_order_relaxed) == entry)
                    erased |= slot.compare_exchange_strong(entry, 0);
            }
        }
        return erased;
    }

    // For a forked child: starts again. The old levels stay mapped, shared with the parent.
    void abandon() {
        if (levels_[0].load(std::memory_order_relaxed) == nullptr) return;
        for (auto& level : levels_) level.store(nullptr, std::memory_order_relaxed);
    }

private:
    using Slot = std::atomic<uint64_t>;  // the hash's upper half, then the index
    static constexpr unsigned kWays = 8;
    // A few lines of a large level fill up long before the others. A small one follows, to take what they
    // cannot: the next large one would be resident at once.
    static constexpr uint8_t kBits[] = {9, 12, 15, 18, 20, 18, 22, 18};
    static constexpr unsigned kLevels = std::size(kBits);

    static constexpr size_t size_of(unsigned level) { return size_t{1} << kBits[level]; }
    // From either end of the hash's lower half in turn, so that what overflows one line is spread out.
    static size_t line_of(uint64_t hash, unsigned level) {
        return uint32_t(hash) >> (level % 2 != 0 ? 32 - kBits[level] : 0) & (size_of(level) - kWays);
    }
    static unsigned ways_with_tag(const Slot* line, uint64_t hash) {
        return arch::upper_halves_equal(line, uint32_t(tag_of(hash)));
    }
    static uint64_t tag_of(uint64_t hash) { return hash >> 32 | 1; }
    static uint64_t entry_for(uint64_t hash, uint32_t index) { return tag_of(hash) << 32 | index; }
    static bool has_tag(uint64_t entry, uint64_t hash) { return entry >> 32 == tag_of(hash); }

    std::atomic<Slot*> levels_[kLevels];
};

}  // namespace gputrace::shim
