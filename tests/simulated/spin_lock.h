// Not a pthread mutex: the recorder would trace that, and benchmarks would charge it to the CUDA hooks.
#pragma once

#include <sched.h>

#include <atomic>

namespace simulated {

class SpinLock {
public:
    void lock() {
        // Acquire pairs with the release in unlock().
        while (held_.exchange(true, std::memory_order_acquire)) sched_yield();
    }
    void unlock() { held_.store(false, std::memory_order_release); }

private:
    std::atomic<bool> held_{false};
};

}  // namespace simulated
