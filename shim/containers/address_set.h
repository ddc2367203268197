#pragma once

#include <algorithm>
#include <atomic>
#include <bit>
#include <cstdint>

#include "shim/containers/pool.h"

namespace gputrace::shim {

// A lock-free set of 4-byte-aligned addresses that can be asked for those in a range: a bitmap for
// each region of the address space that has any. An empty bitmap passes to another region of its chain, so
// the size follows the members, not the addresses that have ever been. Two threads can each take one for the
// same region, which then has both.
class AddressSet {
public:
    bool empty() const { return regions_.count() == 0; }

    bool insert(uintptr_t address) {
        Region* region = claim(address / kRegionBytes);
        if (region == nullptr) return false;
        const uintptr_t bit = address % kRegionBytes / kGrain;
        const uint64_t mask = uint64_t{1} << bit % 64;
        // First, so that a count is never too low.
        count_near(address).fetch_add(1);
        if ((region->words[bit / 64].fetch_or(mask) & mask) != 0) {
            count_near(address).fetch_sub(1);
            region->drop_claims(1);
        }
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
            regions_.for_each(
                [&](Region& region) { extract_from(region, region.number(), begin, end, visit); });
            return;
        }
        for (uintptr_t number = begin / kRegionBytes; number * kRegionBytes < end; ++number) {
            // acquire: pairs with the exchange in claim.
            Region* region = chain_of(number).load(std::memory_order_acquire);
            for (; region != nullptr; region = region->next) {
                if (region->number() == number) extract_from(*region, number, begin, end, visit);
            }
        }
    }

private:
    static constexpr uintptr_t kGrain = 4;
    static constexpr uintptr_t kRegionBytes = 128 << 10;

    // It has a claim for each member, and one for each thread that is changing its bits.
    struct Region {
        static constexpr unsigned kClaimBits = 24;

        uintptr_t number() const { return state.load(std::memory_order_relaxed) >> kClaimBits; }

        bool claim_if_at(uintptr_t number) {
            for (uint64_t seen = state.load(std::memory_order_relaxed); seen >> kClaimBits == number;) {
                if (state.compare_exchange_weak(seen, seen + 1)) return true;
            }
            return false;
        }

        bool take_over(uintptr_t number) {
            uint64_t seen = state.load(std::memory_order_relaxed);
            return seen % (1 << kClaimBits) == 0 && state.compare_exchange_strong(seen, first_claim(number));
        }

        void drop_claims(unsigned count) { state.fetch_sub(count); }

        static uint64_t first_claim(uintptr_t number) { return number << kClaimBits | 1; }

        std::atomic<uint64_t> state;  // which region it stands for, and its claims
        Region* next;                 // in its chain
        std::atomic<uint64_t> words[kRegionBytes / kGrain / 64];
    };

    static constexpr size_t kChains = 4096;
    static constexpr uintptr_t kStretchBytes = 1024;
    static constexpr size_t kCounts = 1 << 15;

    std::atomic<uint16_t>& count_near(uintptr_t address) {
        return counts_[address / kStretchBytes % kCounts];
    }

    // Neighbours get neighbouring chains. The high bits part the arenas of malloc, which are aligned alike.
    std::atomic<Region*>& chain_of(uintptr_t number) {
        return chains_[(number + (number >> 12) * 37) % kChains];
    }

    Region* claim(uintptr_t number) {
        std::atomic<Region*>& chain = chain_of(number);
        // acquire: pairs with the exchange below.
        Region* first = chain.load(std::memory_order_acquire);
        for (Region* region = first; region != nullptr; region = region->next) {
            if (region->claim_if_at(number)) return region;
        }
        for (Region* region = first; region != nullptr; region = region->next) {
            if (region->take_over(number)) return region;
        }
        const uint32_t index = regions_.add();
        if (index == 0) return nullptr;
        Region& fresh = regions_[index];
        fresh.state.store(Region::first_claim(number), std::memory_order_relaxed);
        do {
            fresh.next = first;
        } while (!chain.compare_exchange_weak(first, &fresh));
        return &fresh;
    }

    template <class Visit>
    void extract_from(Region& region, uintptr_t number, uintptr_t begin, uintptr_t end, Visit visit) {
        const uintptr_t base = number * kRegionBytes;
        if (end <= base || begin >= base + kRegionBytes) return;
        const uintptr_t first = (std::max(begin, base) - base) / kGrain;
        const uintptr_t limit = (std::min(end, base + kRegionBytes) - base) / kGrain;
        for (uintptr_t word = first / 64; word * 64 < limit; ++word) {
            uint64_t bits = region.words[word].load(std::memory_order_relaxed);
            if (bits == 0) continue;
            if (word == first / 64) bits &= ~uint64_t{0} << first % 64;
            if (word == limit / 64) bits &= (uint64_t{1} << limit % 64) - 1;
            if (bits == 0) continue;
            // The bits may be those of a region that has taken over.
            if (!region.claim_if_at(number)) return;
            bits &= region.words[word].fetch_and(~bits);
            region.drop_claims(1 + std::popcount(bits));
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
