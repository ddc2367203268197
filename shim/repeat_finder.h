// Foresees the next item of a sequence by following an earlier stretch of it, as LZ77 does. Kept apart
// from the trace file so that it can be tested against the reader.
#pragma once

#include <cstdint>

#include "shim/format/comparison.h"

namespace gputrace::shim {

// All zeros is a finder that has seen nothing.
class RepeatFinder {
public:
    // True if `item` is the one `distance()` before it. If not, the distance is chosen anew.
    bool add(uint64_t item) {
        const bool is_repeat = distance_ != 0 && history_[(count_ - distance_) % kWindow] == item;
        if (!is_repeat) choose_distance(item);
        history_[count_++ % kWindow] = item;
        return is_repeat;
    }

    uint16_t distance() const { return distance_; }

    // What is left from before can only make a guess worse: each repeat is checked against real history.
    void restart() { count_ = distance_ = 0; }

private:
    static constexpr uint32_t kWindow = format::SequenceRecord::kWindow;
    static constexpr unsigned kSurpriseBits = 10;

    // A loop's end is a surprise until the distance is that of the loop around it, which is how long ago
    // the same surprise last came.
    void choose_distance(uint64_t item) {
        constexpr uint64_t kMixer = 0x9e3779b97f4a7c15;
        const uint64_t before = count_ == 0 ? 0 : history_[(count_ - 1) % kWindow];
        uint64_t& last = surprises_[((before * kMixer >> 1) ^ item) * kMixer >> (64 - kSurpriseBits)];
        const uint64_t ago = count_ + 1 - last;
        const bool is_usable = last != 0 && last <= count_ && ago < kWindow;
        distance_ = is_usable && history_[(count_ - ago) % kWindow] == item ? uint16_t(ago) : 0;
        last = count_ + 1;
    }

    uint64_t count_;
    uint16_t distance_;
    uint64_t surprises_[1 << kSurpriseBits];  // position, from 1
    uint64_t history_[kWindow];
};

}  // namespace gputrace::shim
