// Hangs on locks that cannot work, or that a loop keeps trying or keeps from others.
#include <fcntl.h>

#include "tests/scenarios/openmp.h"
#include "tests/scenarios/stall_parts.h"

using namespace std::chrono_literals;

static Mutex index_lock;
static Mutex table_lock;

NAMED static void read_slot(Mutex& mutex) { mutex.lock(); }

SCENARIO(private_mutex_in_shared_memory) {
    auto& mutex = in_shared_memory<Mutex>();
    auto& barrier = in_shared_memory<Barrier>();
    const pid_t child = in_child([&] {
        barrier.wait();
        read_slot(mutex);
    });
    mutex.lock();
    barrier.wait();
    status_of(child);
}

NAMED static void await_batch(sem_t& batches) { sem_wait(&batches); }

SCENARIO(private_semaphore_in_shared_memory) {
    auto& batches = in_shared_memory<sem_t>();
    sem_init(&batches, 0, 0);
    in_child([] {});
    await_batch(batches);
}

SCENARIO(private_semaphore_for_a_thread) {
    static auto& batches = in_shared_memory<sem_t>();
    sem_init(&batches, 0, 0);
    status_of(in_child([] {}));
    std::thread([] {
        std::this_thread::sleep_for(200s);
        sem_post(&batches);
    }).detach();
    await_batch(batches);
}

SCENARIO(overwritten_mutex) {
    index_lock.mutex.__data.__lock = 7;
    std::thread([] { read_slot(index_lock); }).join();
}

// As by a library that is bound to libc past the hooks.
SCENARIO(mutex_locked_unseen) {
    static Barrier barrier;
    std::thread([] {
        index_lock.mutex.__data.__lock = 1;
        index_lock.mutex.__data.__owner = gettid();
        barrier.wait();
        std::this_thread::sleep_for(200s);
    }).detach();
    barrier.wait();
    read_slot(index_lock);
}

NAMED static void evict_blocks(Barrier& barrier) {
    index_lock.lock();
    barrier.wait();
    while (pthread_mutex_trylock(&table_lock.mutex) != 0) usleep(1000);
}

NAMED static void pin_blocks(Barrier& barrier) {
    table_lock.lock();
    barrier.wait();
    index_lock.lock();
}

SCENARIO(keeps_trying_in_a_cycle) {
    static Barrier barrier;
    std::thread([] { evict_blocks(barrier); }).detach();
    pin_blocks(barrier);
}

NAMED static void compact_pool(Barrier& barrier) {
    table_lock.lock();
    barrier.wait();
    while (pthread_mutex_trylock(&index_lock.mutex) != 0) usleep(1000);
}

SCENARIO(both_keep_trying_in_a_cycle) {
    static Barrier barrier;
    std::thread([] { evict_blocks(barrier); }).detach();
    compact_pool(barrier);
}

NAMED static void start_trimmer(void (*take)()) {
    static Barrier barrier;
    std::thread([take] {
        take();
        barrier.wait();
        take_item();
    }).detach();
    barrier.wait();
}

NAMED static void fork_worker(void (*work)()) {
    const pid_t child = in_child(work);
    sem_post(&items);
    status_of(child);
}

SCENARIO(forks_in_a_critical_section) {
    const auto enter = openmp<void()>("GOMP_critical_start");
    start_trimmer(enter);
    fork_worker(enter);
}

NAMED static void take_spin_lock() {
    while (is_ready.exchange(true)) {
    }
}

SCENARIO(forks_under_a_spin_lock_of_its_own) {
    start_trimmer(take_spin_lock);
    fork_worker(take_spin_lock);
}

// The argument is its name.
SCENARIO(serves_at_a_named_semaphore) {
    sem_t* requests = sem_open(arguments[0], O_CREAT, 0600, 0);
    if (arguments[1] != nullptr) sem_unlink(arguments[0]);
    std::thread([&] { sem_wait(requests); }).join();
}

NAMED static void log_progress() { index_lock.lock(); }

NAMED static void load_expert() {
    index_lock.lock();
    is_ready = true;
}

SCENARIO(spins_holding_the_setter_s_lock) {
    log_progress();
    std::thread(load_expert).detach();
    spin_on_flag();
}

NAMED static void serve_next();

NAMED static void spin_in_turn(bool is_first) {
    index_lock.lock();
    if (is_first) std::thread(serve_next).detach();
    spin_on_flag();
}

static void serve_next() { spin_in_turn(false); }

SCENARIO(spins_with_others_in_line) { spin_in_turn(true); }

struct SharedCondition {
    SharedCondition() {
        pthread_condattr_t attributes;
        pthread_condattr_init(&attributes);
        pthread_condattr_setpshared(&attributes, PTHREAD_PROCESS_SHARED);
        pthread_cond_init(&condition, &attributes);
    }

    SharedMutex mutex;
    pthread_cond_t condition{};
    Barrier turn;
};

NAMED static void request_stop(SharedCondition& shared) { pthread_cond_broadcast(&shared.condition); }

SCENARIO(loses_a_wakeup_between_processes) {
    auto& shared = in_shared_memory<SharedCondition>();
    const pid_t child = in_child([&] {
        shared.mutex.lock();
        shared.turn.wait();
        shared.turn.wait();
        pthread_cond_wait(&shared.condition, &shared.mutex.mutex);
    });
    shared.turn.wait();
    request_stop(shared);
    shared.turn.wait();
    status_of(child);
}

// Its clients are outside the job.
SCENARIO(serves_after_a_warm_up) {
    auto& shared = in_shared_memory<SharedCondition>();
    status_of(in_child([&] { request_stop(shared); }));
    shared.mutex.lock();
    for (;;) pthread_cond_wait(&shared.condition, &shared.mutex.mutex);
}
