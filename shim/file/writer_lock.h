// Lets one thread at a time change a table, where that is rare.
#pragma once

#include <atomic>

#include "shim/file/clock.h"
#include "shim/system/kernel.h"

namespace gputrace::shim {

// The writer may have been stopped in a signal handler, or have left by longjmp. So waiting has a deadline,
// and once that has been missed nobody waits again until the writer is back.
class WriterLock {
public:
    // False if `write` was not run.
    template <class Write>
    bool run(Write write) {
        if (!take()) return false;
        write();
        release();
        return true;
    }

    void restart_after_fork() {
        // To write without need would copy a page.
        if (is_taken_.load(kRelaxed) || is_stuck_.load(kRelaxed)) release();
    }

private:
    static constexpr auto kRelaxed = std::memory_order_relaxed;

    // acquire: pairs with release.
    bool try_to_take() { return !is_taken_.exchange(true, std::memory_order_acquire); }

    bool take() {
        if (try_to_take()) return true;
        const uint64_t deadline = monotonic_ns() + 50'000'000;
        for (unsigned attempt = 0; !is_stuck_.load(kRelaxed); ++attempt) {
            if (attempt > 2000) kernel::pause_briefly();
            if (!is_taken_.load(kRelaxed) && try_to_take()) return true;
            if (attempt > 2000 && monotonic_ns() > deadline) is_stuck_.store(true, kRelaxed);
        }
        return false;
    }

    void release() {
        is_stuck_.store(false, kRelaxed);
        is_taken_.store(false, std::memory_order_release);
    }

    std::atomic<bool> is_taken_{};
    std::atomic<bool> is_stuck_{};
};

}  // namespace gputrace::shim
