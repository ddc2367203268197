// Programs that hang for good.
#include <fcntl.h>
#include <semaphore.h>
#include <spawn.h>

#include <atomic>
#include <condition_variable>
#include <csignal>
#include <mutex>
#include <shared_mutex>
#include <thread>
#include <vector>

#include "tests/scenarios/scenario.h"

static std::mutex first_lock;
static std::mutex second_lock;
static Barrier both_hold_one;

template <class Lock>
NAMED static void forwards(Lock& a, Lock& b, Barrier& barrier) {
    a.lock();
    barrier.wait();
    b.lock();
}

template <class Lock>
NAMED static void backwards(Lock& a, Lock& b, Barrier& barrier) {
    b.lock();
    barrier.wait();
    a.lock();
}

template <class Lock>
static void cross(Lock& a, Lock& b) {
    const std::jthread other([&] { forwards(a, b, both_hold_one); });
    backwards(a, b, both_hold_one);
}

template <class Lock>
NAMED static void leave_locked(Lock& lock) {
    lock.lock();
}

template <class Lock>
NAMED static void need(Lock& lock) {
    lock.lock();
    lock.unlock();
}

NAMED static void idle() {
    static std::mutex mutex;
    static std::condition_variable never;
    std::unique_lock lock(mutex);
    never.wait(lock, [] { return false; });
}

struct Semaphore {
    Semaphore() { sem_init(semaphore, 0, 1); }
    explicit Semaphore(const std::string& name) : semaphore(sem_open(name.c_str(), O_CREAT, 0600, 1)) {}
    void lock() const { sem_wait(semaphore); }
    void unlock() const { sem_post(semaphore); }

    sem_t own{};
    sem_t* semaphore = &own;
};

struct SpinLock {
    SpinLock() { pthread_spin_init(&spin, PTHREAD_PROCESS_PRIVATE); }
    void lock() { pthread_spin_lock(&spin); }

    pthread_spinlock_t spin{};
};

SCENARIO(mutex_cycle) {
    std::thread(idle).detach();
    Barrier all_three(3);
    std::thread one([&] {
        pthread_setname_np(pthread_self(), "\x1b[31mloader");
        forwards(first_lock, second_lock, all_three);
    });
    const std::jthread two([&] { backwards(first_lock, second_lock, all_three); });
    all_three.wait();
    const std::jthread bystander([] { need(first_lock); });
    one.join();
}

SCENARIO(rwlock_cycle) {
    std::shared_mutex locks[2];
    cross(locks[0], locks[1]);
}

SCENARIO(spin_lock_cycle) {
    SpinLock locks[2];
    cross(locks[0], locks[1]);
}

SCENARIO(semaphore_cycle) {
    Semaphore locks[2];
    cross(locks[0], locks[1]);
}

SCENARIO(shared_mutex_cycle) {
    auto& a = in_shared_memory<SharedMutex>();
    auto& b = in_shared_memory<SharedMutex>();
    auto& barrier = in_shared_memory<Barrier>();
    in_child([&] { forwards(a, b, barrier); });
    backwards(a, b, barrier);
}

// The other side opens the names in the other order, so that they get other addresses.
SCENARIO(named_semaphore_peer) {
    const std::string name = arguments[0];
    Semaphore b(name + "b");
    Semaphore a(name + "a");
    Semaphore met(name + "met");
    for (const char* suffix : {"a", "b", "met"}) sem_unlink((name + suffix).c_str());
    leave_locked(b);
    met.unlock();
    need(a);
}

SCENARIO(named_semaphore_cycle) {
    const std::string name = "/gputrace-test-" + std::to_string(getpid());
    Semaphore a(name + "a");
    Semaphore b(name + "b");
    Semaphore met(name + "met");
    met.lock();
    leave_locked(a);
    const char* command[] = {"peer", "named_semaphore_peer", name.c_str(), nullptr};
    EXPECT(posix_spawn(nullptr, "/proc/self/exe", nullptr, nullptr, const_cast<char**>(command), environ) ==
           0);
    met.lock();
    need(b);
}

SCENARIO(join_under_lock) {
    leave_locked(first_lock);
    std::thread([] { need(first_lock); }).join();
}

SCENARIO(wait_for_children_under_lock) {
    auto& lock = in_shared_memory<SharedMutex>();
    leave_locked(lock);
    for (int i = 0; i < 2; ++i) in_child([&] { need(lock); });
    wait(nullptr);
}

NAMED static void wait_holding_outer(std::condition_variable& condition) {
    const std::lock_guard outer(first_lock);
    std::unique_lock inner(second_lock);
    both_hold_one.wait();
    condition.wait(inner, [] { return false; });
}

SCENARIO(condition_under_outer_lock) {
    std::condition_variable condition;
    const std::jthread waiter([&] { wait_holding_outer(condition); });
    both_hold_one.wait();
    const std::lock_guard inner(second_lock);
    condition.notify_one();
    need(first_lock);
}

NAMED static void read_twice(pthread_rwlock_t* lock) {
    pthread_rwlock_rdlock(lock);
    both_hold_one.wait();
    // Until the writer has queued.
    while (pthread_rwlock_tryrdlock(lock) == 0) pthread_rwlock_unlock(lock);
    pthread_rwlock_rdlock(lock);
}

NAMED static void queue_writer(pthread_rwlock_t* lock) {
    both_hold_one.wait();
    pthread_rwlock_wrlock(lock);
}

SCENARIO(reader_behind_writer) {
    static pthread_rwlock_t lock = PTHREAD_RWLOCK_WRITER_NONRECURSIVE_INITIALIZER_NP;
    const std::jthread writer(queue_writer, &lock);
    read_twice(&lock);
}

SCENARIO(relock) {
    leave_locked(first_lock);
    need(first_lock);
}

SCENARIO(relock_semaphore) {
    Semaphore lock;
    leave_locked(lock);
    need(lock);
}

SCENARIO(upgrade) {
    std::shared_mutex lock;
    lock.lock_shared();
    need(lock);
}

SCENARIO(relock_in_signal_handler) {
    std::signal(SIGUSR1, [](int) { need(first_lock); });
    leave_locked(first_lock);
    raise(SIGUSR1);
}

// The holder's events, its ring and its thread record have all gone to others by the time of the hang.
SCENARIO(holder_exited_long_ago) {
    std::thread([] { leave_locked(first_lock); }).join();
    for (int i = 0; i < 2200; ++i) std::thread([] { need(second_lock); }).join();
    for (int i = 0; i < 300'000; ++i) const std::lock_guard busy(second_lock);
    need(first_lock);
}

SCENARIO(holder_of_many_exited) {
    static std::mutex locks[500];
    std::thread([] {
        for (std::mutex& lock : locks) leave_locked(lock);
    }).join();
    need(locks[499]);
}

SCENARIO(holder_cancelled) {
    std::thread holder([] {
        leave_locked(first_lock);
        both_hold_one.wait();
        sleep_for_ever();
    });
    both_hold_one.wait();
    pthread_cancel(holder.native_handle());
    holder.join();
    need(first_lock);
}

NAMED static void* wait_with_no_cleanup(void* /*unused*/) {
    static pthread_cond_t never = PTHREAD_COND_INITIALIZER;
    first_lock.lock();
    for (;;) pthread_cond_wait(&never, first_lock.native_handle());
}

SCENARIO(holder_cancelled_in_condition_wait) {
    pthread_t holder = 0;
    EXPECT(pthread_create(&holder, nullptr, wait_with_no_cleanup, nullptr) == 0);
    EXPECT(pthread_cancel(holder) == 0 && pthread_join(holder, nullptr) == 0);
    need(first_lock);
}

// The kill comes at any moment, mostly inside the hooks.
SCENARIO(busy_holder_process_killed) {
    auto& lock = in_shared_memory<SharedMutex>();
    for (;;) {
        const pid_t worker = in_child([&] {
            for (;;) need(lock);
        });
        usleep(5000);
        kill(worker, SIGKILL);
        status_of(worker);
        const std::lock_guard held(lock);
    }
}

SCENARIO(holder_process_killed) {
    auto& lock = in_shared_memory<SharedMutex>();
    status_of(in_child([&] {
        leave_locked(lock);
        raise(SIGKILL);
    }));
    need(lock);
}

NAMED static void start_worker(void (*body)()) { status_of(in_child(body)); }

SCENARIO(relock_after_fork) {
    leave_locked(first_lock);
    start_worker([] { need(first_lock); });
}

SCENARIO(held_at_fork_of_grandparent) {
    const std::jthread holder([] {
        leave_locked(first_lock);
        both_hold_one.wait();
        sleep_for_ever();
    });
    both_hold_one.wait();
    start_worker([] { status_of(in_child([] { need(first_lock); })); });
}

// No barrier holds the window open: the fork catches the thread anywhere, also inside the hooks.
SCENARIO(fork_races_with_lock) {
    const std::jthread busy([] {
        for (;;) need(first_lock);
    });
    for (;;) start_worker([] { const std::lock_guard lock(first_lock); });
}
