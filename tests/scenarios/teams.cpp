// Threads that work in steps so short that they spend their time waiting for each other, without sleeping.
#include "tests/scenarios/stall_parts.h"

static std::atomic<long> begun;
static std::atomic<long> done;
static std::atomic<bool> is_over;

NAMED static void await_step(const std::atomic<long>& steps, long step) {
    while (steps < step) std::this_thread::yield();
}

SCENARIO(takes_turns) {
    std::thread([] {
        for (long step = 1;; ++step) await_step(begun, step), done = step;
    }).detach();
    for (long step = 1;; ++step) begun = step, await_step(done, step);
}

SCENARIO(counts_its_attempts) {
    be_a_job();
    for (; !is_over; ++begun, ++done) std::this_thread::yield();
}
