// Programs that finish, having taken locks in opposite orders. Only some of them could deadlock.
#include <semaphore.h>

#include <array>
#include <atomic>
#include <condition_variable>
#include <deque>
#include <functional>
#include <memory>
#include <mutex>
#include <shared_mutex>
#include <thread>
#include <vector>

#include "tests/scenarios/scenario.h"

static std::mutex cache_lock;
static std::mutex pool_lock;
static std::mutex gate_lock;

template <class A, class B>
NAMED static void insert(A& outer, B& inner) {
    const std::lock_guard first(outer);
    const std::lock_guard second(inner);
}

template <class A, class B>
NAMED static void reclaim(A& outer, B& inner) {
    const std::lock_guard first(outer);
    const std::lock_guard second(inner);
}

// One after the other, in two threads that nothing but a flag orders.
static void in_turn(const std::function<void()>& first, const std::function<void()>& second) {
    std::atomic<bool> is_done = false;
    const std::jthread other([&] {
        while (!is_done) std::this_thread::yield();
        second();
    });
    first();
    is_done = true;
}

struct Semaphore {
    Semaphore() { sem_init(&semaphore, 0, 1); }
    ~Semaphore() { sem_destroy(&semaphore); }
    void lock() { sem_wait(&semaphore); }
    void unlock() { sem_post(&semaphore); }

    sem_t semaphore{};
};

struct Reader {
    void lock() const { pthread_rwlock_rdlock(rwlock); }
    void unlock() const { pthread_rwlock_unlock(rwlock); }

    pthread_rwlock_t* rwlock;
};

template <class Lock>
static void invert(Lock& a, Lock& b) {
    in_turn([&] { insert(a, b); }, [&] { reclaim(b, a); });
}

SCENARIO(mutexes) { invert(cache_lock, pool_lock); }

SCENARIO(mutexes_on_the_stack) {
    std::mutex a;
    std::mutex b;
    invert(a, b);
}

SCENARIO(semaphores) {
    Semaphore a;
    Semaphore b;
    invert(a, b);
}

SCENARIO(processes) {
    auto& a = in_shared_memory<SharedMutex>();
    auto& b = in_shared_memory<SharedMutex>();
    auto& barrier = in_shared_memory<Barrier>();
    const pid_t child = in_child([&] {
        barrier.wait();
        reclaim(b, a);
    });
    insert(a, b);
    barrier.wait();
    status_of(child);
}

// Two threads meet twice in each step. The one reclaims in between, and the other inserts before.
static void take_steps(int step_with_both) {
    Barrier first(2, PTHREAD_PROCESS_PRIVATE);
    Barrier second(2, PTHREAD_PROCESS_PRIVATE);
    std::atomic<int> reclaimed = -1;
    const auto run = [&](bool reclaims) {
        for (int step = 0; step < 100; ++step) {
            if (!reclaims) insert(cache_lock, pool_lock);
            first.wait();
            if (reclaims) {
                reclaim(pool_lock, cache_lock);
                reclaimed = step;
            } else if (step == step_with_both) {
                while (reclaimed != step) std::this_thread::yield();
                insert(cache_lock, pool_lock);
            }
            second.wait();
        }
    };
    const std::jthread other(run, true);
    run(false);
}

SCENARIO(between_different_barriers) { take_steps(-1); }
SCENARIO(once_between_the_same_barriers) { take_steps(77); }

// An order keeps only so many of the threads that have taken it, and the last of these is not among them.
SCENARIO(in_one_round_of_a_large_team) {
    constexpr int kMembers = 12;
    Barrier barrier(kMembers, PTHREAD_PROCESS_PRIVATE);
    std::atomic<bool> has_inserted = false;
    std::array<std::jthread, kMembers> team;
    for (int member = 0; member < kMembers; ++member) {
        team[member] = std::jthread([&, member] {
            if (member < kMembers - 2) insert(cache_lock, pool_lock);
            barrier.wait();
            if (member == kMembers - 2) {
                insert(cache_lock, pool_lock);
                has_inserted = true;
                has_inserted.notify_one();
            } else if (member == kMembers - 1) {
                has_inserted.wait(false);
                reclaim(pool_lock, cache_lock);
            }
        });
    }
}

// There are more barriers than bits to tell them apart, so two of them pass for one.
SCENARIO(in_teams_with_barriers_of_their_own) {
    constexpr int kTeams = 33;
    std::deque<Barrier> barriers;
    std::atomic<int> inserted = 0;
    std::vector<std::jthread> threads;
    for (int team = 0; team < kTeams; ++team) {
        Barrier& barrier = barriers.emplace_back(2, PTHREAD_PROCESS_PRIVATE);
        threads.emplace_back([&] {
            insert(cache_lock, pool_lock);
            ++inserted;
            barrier.wait();
        });
        threads.emplace_back([&] {
            barrier.wait();
            while (inserted != kTeams) std::this_thread::yield();
            reclaim(pool_lock, cache_lock);
        });
    }
}

SCENARIO(after_a_handshake_with_each_worker) {
    Barrier has_started(2, PTHREAD_PROCESS_PRIVATE);
    std::atomic<bool> has_inserted = false;
    const std::jthread first([&] { has_started.wait(); });
    has_started.wait();
    const std::jthread second([&] {
        has_started.wait();
        has_inserted.wait(false);
        reclaim(pool_lock, cache_lock);
    });
    has_started.wait();
    insert(cache_lock, pool_lock);
    has_inserted = true;
    has_inserted.notify_one();
}

SCENARIO(with_a_lock_held_across_a_barrier) {
    Barrier barrier(2, PTHREAD_PROCESS_PRIVATE);
    std::atomic<bool> has_reclaimed = false;
    const std::jthread other([&] {
        has_reclaimed.wait(false);
        const std::lock_guard outer(cache_lock);
        barrier.wait();
        std::mutex none;
        insert(pool_lock, none);
    });
    reclaim(pool_lock, cache_lock);
    has_reclaimed = true;
    has_reclaimed.notify_one();
    barrier.wait();
}

SCENARIO(readers_with_a_preferred_writer) {
    static pthread_rwlock_t locks[2] = {PTHREAD_RWLOCK_WRITER_NONRECURSIVE_INITIALIZER_NP,
                                        PTHREAD_RWLOCK_WRITER_NONRECURSIVE_INITIALIZER_NP};
    Reader a{&locks[0]};
    Reader b{&locks[1]};
    invert(a, b);
    for (pthread_rwlock_t& lock : locks) {
        pthread_rwlock_wrlock(&lock);
        pthread_rwlock_unlock(&lock);
    }
}

// Far more short-lived locks than the table has room for come before, between and after.
// Three threads make the cycle, and its middle lock has long gone when the last of them comes.
SCENARIO(through_a_lock_that_has_gone) {
    auto middle = std::make_unique<std::mutex>();
    const auto first_two = [&] {
        in_turn([&] { insert(cache_lock, *middle); }, [&] { insert(*middle, pool_lock); });
        middle.reset();
        for (int i = 0; i < 2000; ++i) insert(gate_lock, *std::make_unique<std::mutex>());
    };
    in_turn(first_two, [] { reclaim(pool_lock, cache_lock); });
}

SCENARIO(among_many_short_lived_locks) {
    const auto churn = [] {
        for (int i = 0; i < 40'000; ++i) {
            const auto request = std::make_unique<std::mutex>();
            const std::scoped_lock outer(gate_lock);
            const std::scoped_lock inner(*request);
        }
    };
    churn();
    in_turn([] { insert(cache_lock, pool_lock); },
            [&] {
                churn();
                reclaim(pool_lock, cache_lock);
            });
    churn();
}

// As a DataLoader worker does with a lock for each storage that it shares.
SCENARIO(among_one_thread_s_many_cycles) {
    const auto churn = [] {
        for (int i = 0; i < 20'000; ++i) {
            const auto storage = std::make_unique<std::mutex>();
            std::unique_lock registry(gate_lock);
            const std::lock_guard own(*storage);
            registry.unlock();
            registry.lock();
        }
    };
    churn();
    auto short_lived = std::make_unique<std::mutex>();
    in_turn([&] { insert(cache_lock, *short_lived); }, [&] { reclaim(*short_lived, cache_lock); });
    short_lived.reset();
    churn();
}

SCENARIO(among_those_and_many_live_locks) {
    static std::mutex shards[9000];
    for (std::mutex& shard : shards) insert(pool_lock, shard);
    among_one_thread_s_many_cycles();
}

SCENARIO(after_many_threads) {
    for (int i = 0; i < 2200; ++i) std::thread([] { insert(cache_lock, pool_lock); }).join();
    invert(cache_lock, pool_lock);
}

SCENARIO(in_two_new_threads_after_many) {
    for (int i = 0; i < 2200; ++i) std::thread([] {}).join();
    std::atomic<bool> is_done = false;
    const std::jthread first([&] {
        insert(cache_lock, pool_lock);
        is_done = true;
    });
    while (!is_done) std::this_thread::yield();
    const std::jthread second([] { reclaim(pool_lock, cache_lock); });
}

SCENARIO(after_many_shared_locks) {
    auto& gate = in_shared_memory<SharedMutex>();
    for (SharedMutex& request : in_shared_memory<std::array<SharedMutex, 20'000>>()) {
        const std::lock_guard outer(gate);
        const std::lock_guard inner(request);
    }
    invert(cache_lock, pool_lock);
}

SCENARIO(after_many_harmless_cycles) {
    for (int request = 0; request < 10'000; ++request) {
        const auto own = std::make_unique<std::mutex>();
        insert(gate_lock, *own);
        std::thread([&] { reclaim(*own, gate_lock); }).join();
    }
    invert(cache_lock, pool_lock);
}

// ---- Harmless from here on

SCENARIO(gate) {
    const auto gated = [](std::mutex& a, std::mutex& b) {
        const std::lock_guard lock(gate_lock);
        insert(a, b);
    };
    in_turn([&] { gated(cache_lock, pool_lock); }, [&] { gated(pool_lock, cache_lock); });
}

SCENARIO(before_create_and_after_join) {
    insert(cache_lock, pool_lock);
    std::thread([] { std::thread([] { reclaim(pool_lock, cache_lock); }).join(); }).join();
    insert(cache_lock, pool_lock);
}

SCENARIO(many_threads_one_after_another) {
    for (int i = 0; i < 1200; ++i) {
        std::thread([] { insert(cache_lock, pool_lock); }).join();
        std::thread([] { reclaim(pool_lock, cache_lock); }).join();
    }
}

SCENARIO(ordered_through_a_forgotten_thread) {
    std::thread last;
    insert(cache_lock, pool_lock);
    std::thread([&] {
        std::thread([&] { last = std::thread([] { reclaim(pool_lock, cache_lock); }); }).join();
    }).join();
    for (int i = 0; i < 2200; ++i) std::thread([] {}).join();
    last.join();
}

SCENARIO(before_fork_and_after_wait) {
    auto& a = in_shared_memory<SharedMutex>();
    auto& b = in_shared_memory<SharedMutex>();
    insert(a, b);
    status_of(in_child([&] { reclaim(b, a); }));
    insert(a, b);
}

SCENARIO(copies_in_a_child) {
    const pid_t child = in_child([] { reclaim(pool_lock, cache_lock); });
    insert(cache_lock, pool_lock);
    status_of(child);
}

SCENARIO(trying) {
    in_turn([] { const std::scoped_lock both(cache_lock, pool_lock); },
            [] { const std::scoped_lock both(pool_lock, cache_lock); });
}

SCENARIO(readers) {
    static pthread_rwlock_t locks[2] = {PTHREAD_RWLOCK_INITIALIZER, PTHREAD_RWLOCK_INITIALIZER};
    Reader a{&locks[0]};
    Reader b{&locks[1]};
    invert(a, b);
}

SCENARIO(one_thread) {
    insert(cache_lock, pool_lock);
    reclaim(pool_lock, cache_lock);
}

SCENARIO(heap_address_reused) {
    std::unique_ptr<std::mutex> lock;
    in_turn(
        [&] {
            lock = std::make_unique<std::mutex>();
            const auto address = reinterpret_cast<uintptr_t>(lock.get());
            insert(cache_lock, *lock);
            lock.reset();
            lock = std::make_unique<std::mutex>();
            EXPECT(reinterpret_cast<uintptr_t>(lock.get()) == address);
        },
        [&] { reclaim(*lock, cache_lock); });
}

SCENARIO(mapping_reused) {
    auto* lock = &in_shared_memory<std::mutex>();
    in_turn(
        [&] {
            insert(cache_lock, *lock);
            munmap(lock, sizeof *lock);
            EXPECT(mmap(lock, sizeof *lock, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED,
                        -1, 0) == lock);
        },
        [&] { reclaim(*lock, cache_lock); });
}

SCENARIO(initialized_again) {
    Mutex lock;
    in_turn(
        [&] {
            insert(cache_lock, lock);
            new (&lock) Mutex();
        },
        [&] { reclaim(lock, cache_lock); });
}

NAMED static void with_lock_on_stack(const std::function<void(std::mutex&)>& use) {
    std::mutex lock;
    lock.lock();
    lock.unlock();
    use(lock);
}

SCENARIO(stack_address_reused) {
    std::atomic<std::mutex*> second = nullptr;
    std::thread other([&] {
        while (second == nullptr) std::this_thread::yield();
        reclaim(*second, cache_lock);
    });
    uintptr_t first = 0;
    with_lock_on_stack([&](std::mutex& lock) {
        first = reinterpret_cast<uintptr_t>(&lock);
        insert(cache_lock, lock);
    });
    with_lock_on_stack([&](std::mutex& lock) {
        EXPECT(reinterpret_cast<uintptr_t>(&lock) == first);
        second = &lock;
        other.join();
    });
}

// It looks like a lock until another thread posts it.
SCENARIO(semaphore_turns_out_a_signal) {
    Semaphore slot;
    in_turn([&] { insert(cache_lock, slot); },
            [&] {
                slot.lock();
                const std::lock_guard lock(cache_lock);
            });
    slot.unlock();
}

SCENARIO(overwritten_in_fork_handler) {
    pthread_atfork([] { cache_lock.lock(); }, [] { cache_lock.unlock(); },
                   [] { new (&cache_lock) std::mutex(); });
    status_of(in_child([] {
        in_turn([] { const std::lock_guard lock(pool_lock); }, [] { reclaim(pool_lock, cache_lock); });
    }));
}

// The taker does not hold it for ever after.
SCENARIO(unlocked_by_another_thread) {
    cache_lock.lock();
    std::thread([] { cache_lock.unlock(); }).join();
    in_turn([] { const std::lock_guard lock(pool_lock); }, [] { reclaim(pool_lock, cache_lock); });
}
