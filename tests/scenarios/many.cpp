// Healthy programs that do one thing very often. The first argument says how often.
#include <cuda.h>
#include <dlfcn.h>
#include <semaphore.h>
#include <spawn.h>

#include <array>
#include <csignal>
#include <fstream>
#include <mutex>
#include <thread>
#include <vector>

#include "tests/scenarios/scenario.h"

constexpr unsigned kPatience = 900;  // seconds, as in tests/soak

static std::mutex some_lock;

NAMED static void take_locks(int count) {
    for (int i = 0; i < count; ++i) const std::lock_guard held(some_lock);
}

SCENARIO(live_threads) {
    Barrier all_run(number_argument() + 1);
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, 64 << 10);
    std::vector<pthread_t> threads(number_argument());
    const auto body = [](void* barrier) -> void* {
        take_locks(100);
        static_cast<Barrier*>(barrier)->wait();
        return nullptr;
    };
    for (pthread_t& thread : threads) EXPECT(pthread_create(&thread, &attributes, body, &all_run) == 0);
    all_run.wait();
    for (const pthread_t thread : threads) EXPECT(pthread_join(thread, nullptr) == 0);
}

// Threads that grow a table at one moment can each add a chunk, and these never do.
SCENARIO(live_threads_in_turn) {
    static Barrier has_run;
    static Barrier all_run(number_argument() + 1);
    std::vector<std::jthread> threads;
    for (long i = 0; i < number_argument(); ++i) {
        threads.emplace_back([] {
            take_locks(100);
            has_run.wait();
            all_run.wait();
        });
        has_run.wait();
    }
    all_run.wait();
}

SCENARIO(short_threads) {
    for (long i = 0; i < number_argument(); ++i) std::thread(take_locks, 1).join();
}

SCENARIO(one_lock) { take_locks(1); }

SCENARIO(short_processes) {
    alarm(kPatience);
    char self[] = "/proc/self/exe";
    char scenario[] = "one_lock";
    char* command[] = {self, scenario, nullptr};
    for (long i = 0; i < number_argument(); ++i) {
        pid_t child = 0;
        EXPECT(posix_spawn(&child, self, nullptr, nullptr, command, environ) == 0 && status_of(child) == 0);
    }
}

// Under another, so that each needs an identity and is part of the lock order.
static void take_distinct_locks() {
    std::vector<std::mutex> locks(number_argument());
    for (std::mutex& lock : locks) {
        const std::lock_guard outer(some_lock);
        const std::lock_guard inner(lock);
    }
}

SCENARIO(distinct_locks) { take_distinct_locks(); }

NAMED static void take_both(std::mutex* first, std::mutex* second, Barrier* have_one) {
    const std::lock_guard outer(*first);
    have_one->wait();
    const std::lock_guard inner(*second);
}

// The one that is not healthy. Its idle threads use up the records that the file had room for.
SCENARIO(distinct_locks_and_a_deadlock) {
    take_distinct_locks();
    for (int i = 0; i < 20; ++i) std::thread(sleep_for_ever).detach();
    std::mutex left;
    std::mutex right;
    Barrier have_one;
    const std::jthread one(take_both, &left, &right, &have_one);
    const std::jthread other(take_both, &right, &left, &have_one);
}

SCENARIO(forks_during_dlopen) {
    alarm(kPatience);
    const std::jthread loader([](const std::stop_token& stop) {
        while (!stop.stop_requested()) {
            void* plugin = dlopen(arguments[1], RTLD_NOW);
            EXPECT(plugin != nullptr);
            reinterpret_cast<void (*)()>(dlsym(plugin, "run_plugin"))();
            dlclose(plugin);
        }
    });
    for (long i = 0; i < number_argument(); ++i) EXPECT(status_of(in_child([] { Mutex().lock(); })) == 0);
}

// The recorder's memory must not follow how often one address has been reused.
static void expect_no_growth(auto step) {
    const auto mapped_mib = [] {
        long pages = 0;
        std::ifstream("/proc/self/statm") >> pages;
        return pages * getpagesize() >> 20;
    };
    for (long i = 0; i < 5; ++i) step(i);
    const long before = mapped_mib();
    for (long i = 5; i < number_argument(); ++i) step(i);
    EXPECT(mapped_mib() - before < 8);
}

SCENARIO(waits_for_locks_at_one_address) {
    expect_no_growth([](long) {
        static sem_t lock;
        sem_init(&lock, 0, 1);
        sem_wait(&lock);
        std::thread waiter([] {
            sem_wait(&lock);
            sem_post(&lock);
        });
        usleep(2000);
        sem_post(&lock);
        waiter.join();
        sem_destroy(&lock);
    });
}

SCENARIO(loads_plugins_at_one_address) {
    expect_no_growth([](long i) {
        void* plugin = dlopen((std::string(i, '/') + arguments[1]).c_str(), RTLD_NOW);
        EXPECT(plugin != nullptr);
        reinterpret_cast<void (*)()>(dlsym(plugin, "run_plugin"))();
        dlclose(plugin);
    });
}

// After each dlclose, a CUDA hook has to search the loaded libraries again.
SCENARIO(searches_during_failing_dlopen) {
    alarm(kPatience);
    const std::jthread loader([](const std::stop_token& stop) {
        while (!stop.stop_requested()) EXPECT(dlopen(arguments[1], RTLD_NOW) == nullptr);
    });
    for (long i = 0; i < number_argument(); ++i) {
        dlclose(dlopen(nullptr, RTLD_NOW));
        int version = 0;
        EXPECT(cuDriverGetVersion(&version) == CUDA_SUCCESS && cuInit(0) == CUDA_SUCCESS);
    }
}

// The first worker is killed. At the end it waits to be ended.
SCENARIO(workers) {
    take_locks(1);
    for (long i = 0; i < number_argument(); ++i) {
        status_of(in_child([&] {
            take_locks(1000);
            if (i == 0) raise(SIGKILL);
        }));
    }
    say_ready();
    sleep_for_ever();
}

// As a pool's do when it is terminated.
SCENARIO(workers_that_die_with_a_lock) {
    auto& locks = in_shared_memory<std::array<SharedMutex, 1000>>();
    for (long i = 0; i < number_argument(); ++i) {
        SharedMutex& lock = locks.at(size_t(i));
        status_of(in_child([&] {
            lock.lock();
            raise(SIGTERM);
        }));
    }
    say_ready();
    sleep_for_ever();
}
