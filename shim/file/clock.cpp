#include "shim/file/clock.h"

#include <algorithm>
#include <cstring>
#include <ctime>

#include "shim/file/trace_file.h"
#include "shim/system/kernel.h"
#include "shim/system/next_symbol.h"

namespace gputrace::shim {
namespace {

constexpr format::Ticks kLongestBetweenAnchors = format::Ticks{1} << 31;
constexpr format::Ticks kBeingRenewed = UINT64_MAX;

// libc's own: a time-faking preload would lock mutexes, and lie.
int (*libc_clock_gettime)(clockid_t, timespec*);

uint64_t read_clock(clockid_t clock) {
    timespec time{};
    libc_clock_gettime(clock, &time);
    return uint64_t(time.tv_sec) * 1'000'000'000 + time.tv_nsec;
}

// The tightest of a few tries, since the thread can be preempted between the two clocks.
format::ClockAnchor measure_anchor() {
    format::ClockAnchor best{};
    format::Ticks tightest = UINT64_MAX;
    for (int attempt = 0; attempt < 3; ++attempt) {
        const format::Ticks before = now();
        const uint64_t nanoseconds = monotonic_ns();
        const format::Ticks spread = now() - before;
        if (spread < tightest) best = {before + spread / 2, nanoseconds};
        tightest = std::min(tightest, spread);
    }
    return best;
}

}  // namespace

uint64_t monotonic_ns() { return read_clock(CLOCK_MONOTONIC); }

uint64_t realtime_ns() { return read_clock(CLOCK_REALTIME); }

void choose_clock() {
    libc_clock_gettime = reinterpret_cast<decltype(libc_clock_gettime)>(
        symbol_beside("gnu_get_libc_version", "clock_gettime"));
    char source[32];
    kernel::read_file("/sys/devices/system/clocksource/clocksource0/current_clocksource", source,
                      sizeof source);
    if (std::strcmp(source, arch::kCycleClockSource) == 0) clock_source = format::ClockSource::cycle_counter;
}

void start_clock(format::FileHeader& header) {
    header.clock = clock_source;
    header.start = header.latest[0] = measure_anchor();
    header.start_realtime_ns = realtime_ns();
    next_anchor.store(0);
}

void renew_anchor() {
    // acquire: pairs with the store below, by the thread that renewed last.
    if (next_anchor.exchange(kBeingRenewed, std::memory_order_acquire) == kBeingRenewed) return;
    format::FileHeader& header = file_header();
    const format::ClockAnchor anchor = measure_anchor();
    header.latest[(header.anchors + 1) % 2] = anchor;
    commit(header.anchors, header.anchors + 1);
    const format::Ticks interval = std::min(anchor.ticks - header.start.ticks, kLongestBetweenAnchors);
    next_anchor.store(anchor.ticks + interval, std::memory_order_release);
}

}  // namespace gputrace::shim
