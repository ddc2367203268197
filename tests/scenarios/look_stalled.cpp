// Healthy jobs that look like those of stalls.cpp.
#include <cuda_runtime_api.h>
#include <fcntl.h>
#include <semaphore.h>
#include <sys/socket.h>

#include <cmath>
#include <csignal>

#include "tests/scenarios/stall_parts.h"

using namespace std::chrono_literals;

NAMED static void integrate() {
    for (double x = 0, sum = 0; sum >= 0; x += 1e-9) sum += std::sqrt(x);
}

SCENARIO(computes) { std::thread(integrate).join(); }

SCENARIO(spins_for_a_computation) {
    std::thread(integrate).detach();
    spin_on_flag();
}

SCENARIO(counts_under_lock) {
    be_a_job();
    for (static long count = 0; count >= 0; ++count) const std::lock_guard lock(state_lock);
}

SCENARIO(works_in_steps) {
    be_a_job();
    for (static std::atomic<long> step = 0; step >= 0; ++step) std::this_thread::sleep_for(50ms);
}

SCENARIO(launches_work) {
    void* memory = nullptr;
    cudaMalloc(&memory, 64);
    while (cudaMemset(memory, 0, 64) == cudaSuccess) cudaDeviceSynchronize();
}

static int listen_on_any_name(int flags) {
    const int listener = socket(AF_UNIX, SOCK_STREAM | flags, 0);
    const sockaddr unnamed{AF_UNIX, {}};
    EXPECT(bind(listener, &unnamed, sizeof unnamed.sa_family) == 0 && listen(listener, 1) == 0);
    return listener;
}

SCENARIO(serves) {
    std::thread([] { accept(listen_on_any_name(0), nullptr, nullptr); }).detach();
    std::thread(wait_for_orders).join();
}

SCENARIO(sleeps) {
    std::thread([] { std::this_thread::sleep_for(1h); }).join();
}

SCENARIO(hands_over_a_semaphore) {
    sem_init(&items, 0, 1);
    std::thread([] {
        std::this_thread::sleep_for(1h);
        sem_post(&items);
    }).detach();
    std::thread(take_item).join();
    take_item();
}

SCENARIO(joins_thread_in_sigwait) {
    static sigset_t termination;
    sigaddset(&termination, SIGTERM);
    pthread_sigmask(SIG_BLOCK, &termination, nullptr);
    std::thread([] { sigwaitinfo(&termination, nullptr); }).join();
}

SCENARIO(joins_thread_that_awaits_the_handler) {
    sem_init(&items, 0, 0);
    signal(SIGTERM, [](int) { sem_post(&items); });
    std::thread(take_item).join();
}

SCENARIO(joins_thread_that_awaits_ctrl_c) {
    sem_init(&items, 0, 0);
    signal(SIGINT, [](int) { sem_post(&items); });
    std::thread(take_item).join();
}

SCENARIO(polls_the_handler_s_flag) {
    be_a_job();
    static std::atomic<bool> is_running = true;
    signal(SIGINT, [](int) { is_running = false; });
    while (is_running) std::this_thread::sleep_for(20ms);
}

SCENARIO(times_out_until_the_handler) {
    signal(SIGTERM, [](int) { is_ready = true; });
    std::thread([] { changed.notify_all(); }).detach();
    std::unique_lock lock(state_lock);
    while (!is_ready) changed.wait_for(lock, 20ms);
}

struct Limiter {
    std::chrono::steady_clock::time_point next = std::chrono::steady_clock::now() + 1h;
    bool allows() const { return std::chrono::steady_clock::now() >= next; }
};

SCENARIO(asks_the_time_through_a_helper) {
    be_a_job();
    static const Limiter limiter;
    while (!limiter.allows()) std::this_thread::sleep_for(20ms);
}

SCENARIO(accepts_without_blocking) {
    be_a_job();
    const int listener = listen_on_any_name(SOCK_NONBLOCK);
    while (accept(listener, nullptr, nullptr) < 0) std::this_thread::sleep_for(20ms);
}

SCENARIO(joins_thread_that_awaits_a_timer) {
    sem_init(&items, 0, 0);
    signal(SIGALRM, [](int) { sem_post(&items); });
    raise(SIGALRM);
    take_item();
    std::thread(take_item).join();
}

static void signal_once_from_another_thread() {
    std::thread([] { changed.notify_all(); }).join();
}

SCENARIO(times_out_until_a_deadline) {
    signal_once_from_another_thread();
    const auto deadline = std::chrono::steady_clock::now() + 1h;
    std::unique_lock lock(state_lock);
    while (!is_ready && std::chrono::steady_clock::now() < deadline) changed.wait_for(lock, 20ms);
}

SCENARIO(looks_for_work_at_each_timeout) {
    signal_once_from_another_thread();
    std::unique_lock lock(state_lock);
    while (!is_ready) {
        changed.wait_for(lock, 20ms);
        is_ready = access("work", F_OK) == 0;
    }
}

SCENARIO(is_signalled_through_another_opening) {
    const std::string name = "/gputrace-test-" + std::to_string(getpid());
    sem_t* first = sem_open(name.c_str(), O_CREAT | O_EXCL, 0600, 1);
    EXPECT(sem_wait(first) == 0 && sem_close(first) == 0);
    sem_t* again = sem_open(name.c_str(), 0);
    sem_unlink(name.c_str());
    std::thread(sem_post, again).join();
    std::thread(integrate).detach();
    sem_wait(again);
    sem_wait(again);
}
