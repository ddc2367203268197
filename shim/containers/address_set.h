#pragma once

#include <algorithm>
#include <atomic>
#include <bit>
#include <cstdint>

#include "shim/containers/hash_index.h"
#include "shim/containers/pool.h"

namespace gputrace::shim {

// A lock-free set of 4-byte-aligned addresses that can be asked for those in a range: a bitmap for
// each region of the address space that has any.
class AddressSet {
public:
    bool empty() const { return regions_.count() == 0; }

    bool insert(uintptr_t address) {
        const uintptr_t base = address & ~(kRegionBytes - 1);
        uint32_t index = find(base);
        if (index == 0 && (index = regions_.add()) != 0) {
            regions_[index].base.store(base, std::memory_order_relaxed);
            index =
                index_.insert(hash_of(base), index, [&](uint32_t other) { return starts_at(other, base); });
        }
        if (index == 0) return false;
        const uintptr_t bit = (address - base) / kGrain;
        regions_[index].words[bit / 64].fetch_or(uint64_t{1} << bit % 64, std::memory_order_relaxed);
        return true;
    }

    // Removes the members in [begin, end), and passes each to `visit`. Relaxed throughout: a program
    // orders its last use of some memory before it frees it.
    template <class Visit>
    void extract(uintptr_t begin, uintptr_t end, Visit visit) {
        if ((end - begin) / kRegionBytes > regions_.count()) {
            regions_.for_each([&](Region& region) { extract_from(region, begin, end, visit); });
            return;
        }
        for (uintptr_t base = begin & ~(kRegionBytes - 1); base < end; base += kRegionBytes) {
            if (const uint32_t index = find(base)) extract_from(regions_[index], begin, end, visit);
        }
    }

private:
    static constexpr uintptr_t kGrain = 4;
    static constexpr uintptr_t kRegionBytes = 128 << 10;

    struct Region {
        std::atomic<uintptr_t> base;
        std::atomic<uint64_t> words[kRegionBytes / kGrain / 64];
    };

    bool starts_at(uint32_t index, uintptr_t base) const {
        return regions_[index].base.load(std::memory_order_relaxed) == base;
    }

    uint32_t find(uintptr_t base) const {
        return index_.find(hash_of(base), [&](uint32_t index) { return starts_at(index, base); });
    }

    template <class Visit>
    static void extract_from(Region& region, uintptr_t begin, uintptr_t end, Visit visit) {
        const uintptr_t base = region.base.load(std::memory_order_relaxed);
        if (end <= base || begin >= base + kRegionBytes) return;
        const uintptr_t first = (std::max(begin, base) - base) / kGrain;
        const uintptr_t limit = (std::min(end, base + kRegionBytes) - base) / kGrain;
        for (uintptr_t word = first / 64; word * 64 < limit; ++word) {
            uint64_t bits = region.words[word].load(std::memory_order_relaxed);
            if (bits == 0) continue;
            if (word == first / 64) bits &= ~uint64_t{0} << first % 64;
            if (word == limit / 64) bits &= (uint64_t{1} << limit % 64) - 1;
            if (bits != 0) bits &= region.words[word].fetch_and(~bits, std::memory_order_relaxed);
            for (; bits != 0; bits &= bits - 1) visit(base + (word * 64 + std::countr_zero(bits)) * kGrain);
        }
    }

    Pool<Region, 16384> regions_;
    HashIndex index_;
};

}  // namespace gputrace::shim
