// Waiting for a counter, also in memory that processes share, without a call that the shim hooks.
#pragma once

#include <linux/futex.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <atomic>
#include <climits>
#include <cstdint>

namespace simulated {

inline bool has_reached(uint32_t& counter, uint32_t value) {
    return int32_t(std::atomic_ref(counter).load() - value) >= 0;
}

inline void await_count(uint32_t& counter, uint32_t value) {
    for (uint32_t seen; int32_t((seen = std::atomic_ref(counter).load()) - value) < 0;)
        syscall(SYS_futex, &counter, FUTEX_WAIT, seen, nullptr);
}

// Wakes the waiters only at multiples of `step`, which is all that a barrier's wait for.
inline void count_up(uint32_t& counter, uint32_t step = 1) {
    if (++std::atomic_ref(counter) % step == 0) syscall(SYS_futex, &counter, FUTEX_WAKE, INT_MAX);
}

}  // namespace simulated
