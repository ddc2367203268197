#pragma once

#include <algorithm>
#include <atomic>
#include <bit>
#include <cstdint>

#include "shim/containers/pool.h"

namespace gputrace::shim {

// A lock-free set of 4-byte-aligned addresses that can be asked for those in a range: a bitmap for
// each region of the address space that has any.
class AddressSet {
public:
    bool empty() const { return regions_.count() == 0; }

    bool insert(uintptr_t address) {
        Region* region = find_or_add(address & ~(kRegionBytes - 1));
        if (region == nullptr) return false;
        const uintptr_t bit = address % kRegionBytes / kGrain;
        const uint64_t mask = uint64_t{1} << bit % 64;
        // First, so that a count is never too low.
        count_near(address).fetch_add(1);
        if ((region->words[bit / 64].fetch_or(mask) & mask) != 0) count_near(address).fetch_sub(1);
        return true;
    }

    // False if there is certainly no member in [begin, end). Every `free` asks.
    bool may_have_any(uintptr_t begin, uintptr_t end) const {
        if (end - begin > kRegionBytes) return true;
        for (uintptr_t stretch = begin / kStretchBytes; stretch * kStretchBytes < end; ++stretch) {
            if (counts_[stretch % kCounts].load(std::memory_order_relaxed) != 0) return true;
        }
        return false;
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
            if (Region* region = find(base)) extract_from(*region, begin, end, visit);
        }
    }

private:
    static constexpr uintptr_t kGrain = 4;
    static constexpr uintptr_t kRegionBytes = 128 << 10;

    struct Region {
        std::atomic<uintptr_t> base;
        Region* next;  // in its chain
        std::atomic<uint64_t> words[kRegionBytes / kGrain / 64];
    };

    static constexpr size_t kChains = 4096;
    static constexpr uintptr_t kStretchBytes = 1024;
    static constexpr size_t kCounts = 1 << 15;

    std::atomic<uint16_t>& count_near(uintptr_t address) {
        return counts_[address / kStretchBytes % kCounts];
    }

    // Neighbours get neighbouring chains. The high bits part the arenas of malloc, which are aligned alike.
    static size_t chain_of(uintptr_t base) { return (base / kRegionBytes + (base >> 29) * 37) % kChains; }

    static Region* find_from(Region* region, uintptr_t base) {
        while (region != nullptr && region->base.load(std::memory_order_relaxed) != base)
            region = region->next;
        return region;
    }

    // acquire: pairs with the exchange in find_or_add.
    Region* find(uintptr_t base) const {
        return find_from(chains_[chain_of(base)].load(std::memory_order_acquire), base);
    }

    Region* find_or_add(uintptr_t base) {
        std::atomic<Region*>& chain = chains_[chain_of(base)];
        Region* fresh = nullptr;
        for (Region* first = chain.load(std::memory_order_acquire);;) {
            if (Region* known = find_from(first, base)) return known;
            if (fresh == nullptr) {
                const uint32_t index = regions_.add();
                if (index == 0) return nullptr;
                fresh = &regions_[index];
                fresh->base.store(base, std::memory_order_relaxed);
            }
            fresh->next = first;
            if (chain.compare_exchange_strong(first, fresh)) return fresh;
        }
    }

    template <class Visit>
    void extract_from(Region& region, uintptr_t begin, uintptr_t end, Visit visit) {
        const uintptr_t base = region.base.load(std::memory_order_relaxed);
        if (end <= base || begin >= base + kRegionBytes) return;
        const uintptr_t first = (std::max(begin, base) - base) / kGrain;
        const uintptr_t limit = (std::min(end, base + kRegionBytes) - base) / kGrain;
        for (uintptr_t word = first / 64; word * 64 < limit; ++word) {
            uint64_t bits = region.words[word].load(std::memory_order_relaxed);
            if (bits == 0) continue;
            if (word == first / 64) bits &= ~uint64_t{0} << first % 64;
            if (word == limit / 64) bits &= (uint64_t{1} << limit % 64) - 1;
            if (bits == 0) continue;
            bits &= region.words[word].fetch_and(~bits);
            count_near(base + word * 64 * kGrain).fetch_sub(uint16_t(std::popcount(bits)));
            for (; bits != 0; bits &= bits - 1) visit(base + (word * 64 + std::countr_zero(bits)) * kGrain);
        }
    }

    Pool<Region, 16384> regions_;
    std::atomic<Region*> chains_[kChains];
    // The members in each stretch of addresses, far ones together. It is one load where a bitmap is three.
    std::atomic<uint16_t> counts_[kCounts];
};

}  // namespace gputrace::shim
