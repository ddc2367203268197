// What the jobs that stall, or look as if they did, have in common.
#pragma once

#include <semaphore.h>

#include <atomic>
#include <condition_variable>
#include <mutex>
#include <thread>

#include "tests/scenarios/scenario.h"

static std::mutex state_lock;
static std::condition_variable changed;
static std::atomic<bool> is_ready;
static sem_t items;

[[maybe_unused]] NAMED static void wait_for_orders() {
    std::unique_lock lock(state_lock);
    changed.wait(lock, [] { return is_ready.load(); });
}

[[maybe_unused]] NAMED static void take_item() { sem_wait(&items); }

[[maybe_unused]] NAMED static void spin_on_flag() {
    while (!is_ready) {
    }
}

// A program with one thread and no children has no monitor.
inline void be_a_job() {
    std::thread([] {}).join();
}
