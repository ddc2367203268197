// Healthy programs that run until they are killed, and look guilty at that moment.
#include <semaphore.h>

#include <csetjmp>
#include <csignal>
#include <mutex>
#include <shared_mutex>
#include <thread>
#include <vector>

#include "tests/scenarios/scenario.h"

template <class Body>
[[noreturn]] static void repeat_in_threads(int count, Body body) {
    for (int i = 0; i < count; ++i) {
        std::thread([=] {
            for (;;) body();
        }).detach();
    }
    say_ready();
    sleep_for_ever();
}

SCENARIO(contended_locks) {
    static std::mutex outer;
    static std::recursive_mutex inner;
    static std::shared_mutex table;
    // More than the first chunk of thread records has room for, so that some lie after the holds.
    repeat_in_threads(12, [] {
        const std::lock_guard first(outer);
        const std::lock_guard second(inner);
        const std::lock_guard again(inner);
        const std::shared_lock reading(table);
    });
}

SCENARIO(contended_across_processes) {
    auto& lock = in_shared_memory<SharedMutex>();
    for (int i = 0; i < 3; ++i) {
        in_child([&] {
            for (;;) const std::lock_guard held(lock);
        });
    }
    say_ready();
    for (;;) wait(nullptr);
}

SCENARIO(short_threads_and_children) {
    static std::mutex lock;
    repeat_in_threads(2, [] {
        std::thread([] { const std::lock_guard held(lock); }).join();
        status_of(in_child([] {}));
    });
}

// As Python waits for a notification: on a fresh semaphore that the thread itself has just taken.
SCENARIO(waits_for_a_signal) {
    sem_t signal;
    sem_init(&signal, 0, 1);
    sem_trywait(&signal);
    say_ready();
    sem_wait(&signal);
}

// The main thread gives up its wait, after which the other thread's is behind a live holder.
SCENARIO(jumps_out_of_a_wait) {
    static std::mutex mine;
    static std::mutex theirs;
    static Barrier both_hold_one;
    static sigjmp_buf gave_up;
    const pthread_t main_thread = pthread_self();
    std::signal(SIGUSR1, [](int) { siglongjmp(gave_up, 1); });
    mine.lock();
    std::thread([=] {
        theirs.lock();
        both_hold_one.wait();
        while (__atomic_load_n(&theirs.native_handle()->__data.__lock, __ATOMIC_RELAXED) != 2) usleep(100);
        pthread_kill(main_thread, SIGUSR1);
        mine.lock();
    }).detach();
    both_hold_one.wait();
    if (sigsetjmp(gave_up, 1) == 0) theirs.lock();
    say_ready();
    sleep_for_ever();
}

SCENARIO(slow_holder) {
    static std::mutex compile_lock;
    compile_lock.lock();
    repeat_in_threads(2, [] { const std::lock_guard held(compile_lock); });
}

// The child makes the lock anew, as a fork handler would, and then its own threads compete for it.
SCENARIO(lock_renewed_after_fork) {
    static std::mutex lock;
    static Barrier is_held;
    std::thread([] {
        lock.lock();
        is_held.wait();
        sleep_for_ever();
    }).detach();
    is_held.wait();
    status_of(in_child([] {
        new (&lock) std::mutex();
        lock.lock();
        lock.unlock();
        repeat_in_threads(3, [] { const std::lock_guard held(lock); });
    }));
}

SCENARIO(robust_mutex_recovered) {
    static Mutex lock(PTHREAD_MUTEX_DEFAULT, PTHREAD_PROCESS_PRIVATE, PTHREAD_MUTEX_ROBUST);
    std::thread([] { lock.lock(); }).join();
    EXPECT(lock.lock() == EOWNERDEAD && pthread_mutex_consistent(&lock.mutex) == 0 && lock.unlock() == 0);
    repeat_in_threads(3, [] { const std::lock_guard held(lock); });
}
