// Also built with ThreadSanitizer.
#include <algorithm>
#include <atomic>
#include <vector>

#include "shim/system/arch.h"
#include "tests/bench/rounds.h"

static void lock_and_unlock(pthread_mutex_t& mutex) {
    pthread_mutex_lock(&mutex);
    pthread_mutex_unlock(&mutex);
}

static pthread_mutex_t some_mutex = PTHREAD_MUTEX_INITIALIZER;

NAMED static void at_depth(long depth) {
    if (depth > 1) return at_depth(depth - 1);
    serve_rounds([]() __attribute__((always_inline)) {
        pthread_mutex_lock(&some_mutex);
        pthread_mutex_unlock(&some_mutex);
    });
}

// Five frames are there already: this one, main, two of libc's and _start.
SCENARIO(uncontended) { at_depth(number_argument(1) - 5); }

SCENARIO(nested) {
    std::vector<Mutex> outer(number_argument(2));
    for (Mutex& mutex : outer) mutex.lock();
    at_depth(number_argument(1) - 5);
    for (Mutex& mutex : outer) mutex.unlock();
}

// The least that two timestamps cost.
SCENARIO(stamped) {
    serve_rounds([] {
        pthread_mutex_lock(&some_mutex);
        [[maybe_unused]] volatile uint64_t time = gputrace::shim::arch::cycles();
        time = gputrace::shim::arch::cycles();
        pthread_mutex_unlock(&some_mutex);
    });
}

static double timed_lock(pthread_mutex_t& mutex) {
    const double start = nanoseconds(CLOCK_MONOTONIC);
    lock_and_unlock(mutex);
    return nanoseconds(CLOCK_MONOTONIC) - start;
}

// Locks at short intervals until stdin closes. Prints, in wall nanoseconds, the 99.9th percentile and the
// worst of a warm thread, and the worst of threads that are new, for which the file has to grow.
SCENARIO(latencies) {
    std::atomic<bool> is_over = false;
    std::vector<double> warm;
    double worst_new = 0;
    std::thread locker([&] {
        for (int i = 0; i < 10'000; ++i) lock_and_unlock(some_mutex);
        for (say_ready(); !is_over; usleep(200)) {
            for (int i = 0; i < 20; ++i) warm.push_back(timed_lock(some_mutex));
        }
    });
    std::thread starter([&] {
        for (; !is_over; usleep(50'000)) {
            std::atomic<bool> is_done = false;
            // It stays, or the next would get its ring.
            std::thread([&] {
                static thread_local pthread_mutex_t own = PTHREAD_MUTEX_INITIALIZER;
                for (int i = 0; i < 200; ++i) worst_new = std::max(worst_new, timed_lock(own));
                is_done = true;
                sleep_for_ever();
            }).detach();
            while (!is_done) usleep(1000);
        }
    });
    std::getchar();
    is_over = true;
    locker.join();
    starter.join();
    std::ranges::sort(warm);
    std::printf("%f %f %f\n", warm[warm.size() * 999 / 1000], warm.back(), worst_new);
}
