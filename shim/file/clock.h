#pragma once

#include <atomic>
#include <cstdint>

#include "shim/format/file.h"
#include "shim/system/arch.h"

namespace gputrace::shim {

inline format::ClockSource clock_source;
inline std::atomic<format::Ticks> next_anchor;

uint64_t monotonic_ns();
uint64_t realtime_ns();

inline format::Ticks now() {
    if (clock_source == format::ClockSource::cycle_counter) [[likely]] {
        return arch::cycles();
    }
    return monotonic_ns();
}

// Uses the cycle counter if the kernel does.
void choose_clock();

// Writes the first anchor. The counter's rate is never measured by waiting: the reader has it from
// the anchors.
void start_clock(format::FileHeader& header);

[[gnu::cold]] void renew_anchor();

inline void keep_clock_anchored(format::Ticks time) {
    if (time >= next_anchor.load(std::memory_order_relaxed)) [[unlikely]] {
        renew_anchor();
    }
}

}  // namespace gputrace::shim
