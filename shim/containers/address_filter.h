#pragma once

#include <algorithm>
#include <cstdint>
#include <iterator>

namespace gputrace::shim {

// One thread's superset of some addresses: a bit for each 64 bytes, with far ones sharing theirs.
class AddressFilter {
public:
    void clear() { std::ranges::fill(words_, 0); }

    void add(uintptr_t address) { word_at(address / kGrain) |= uint64_t{1} << address / kGrain % 64; }

    // False if there is certainly none in [begin, end), which is not empty.
    bool may_have_any(uintptr_t begin, uintptr_t end) {
        const uintptr_t first = begin / kGrain;
        const uintptr_t last = (end - 1) / kGrain;
        for (uintptr_t bit = first; bit <= last; bit += 64 - bit % 64) {
            if (bit - first > 64 * std::size(words_)) break;
            const uint64_t wanted = last - bit < 63 ? (uint64_t{2} << (last - bit)) - 1 : UINT64_MAX;
            if ((word_at(bit) >> bit % 64 & wanted) != 0) return true;
        }
        return false;
    }

private:
    static constexpr uintptr_t kGrain = 64;

    uint64_t& word_at(uintptr_t bit) { return words_[bit / 64 % std::size(words_)]; }

    uint64_t words_[1024];
};

}  // namespace gputrace::shim
