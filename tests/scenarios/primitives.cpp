// Hangs in primitives that no hook sees: the kernel's, OpenMP's, std::atomic's, and the destruction of a
// condition variable.
#include <fcntl.h>
#include <mqueue.h>
#include <sys/eventfd.h>
#include <sys/sem.h>
#include <sys/stat.h>

#include <atomic>
#include <condition_variable>
#include <csignal>
#include <mutex>
#include <thread>

#include "tests/scenarios/openmp.h"
#include "tests/scenarios/scenario.h"

using namespace std::chrono_literals;

// A System V object outlives its process, and goes only with its namespace.
NAMED static void dies_with_the_semaphore(int semaphore) {
    sembuf take{0, -1, 0};
    semop(semaphore, &take, 1);
    raise(SIGKILL);
}

SCENARIO(awaits_a_dead_holder_s_system_v_semaphore) {
    const int semaphore = semget(IPC_PRIVATE, 1, 0600);
    EXPECT(semctl(semaphore, 0, SETVAL, 1) == 0);
    in_child([&] { dies_with_the_semaphore(semaphore); });
    while (semctl(semaphore, 0, GETVAL) != 0) std::this_thread::sleep_for(1ms);
    sembuf take{0, -1, 0};
    semop(semaphore, &take, 1);
}

NAMED static void dies_before_its_event() { raise(SIGKILL); }

SCENARIO(awaits_a_dead_worker_s_eventfd) {
    in_child(dies_before_its_event);
    eventfd_t count = 0;
    eventfd_read(eventfd(0, 0), &count);
}

SCENARIO(awaits_a_dead_worker_s_message) {
    mq_attr attributes{};
    attributes.mq_maxmsg = attributes.mq_msgsize = 1;
    const mqd_t queue = mq_open("/results", O_CREAT | O_RDWR, 0600, &attributes);
    EXPECT(queue >= 0);
    in_child(dies_before_its_event);
    char message = 0;
    mq_receive(queue, &message, 1, nullptr);
}

SCENARIO(awaits_a_dead_worker_at_a_fifo) {
    EXPECT(mkfifo("batches", 0600) == 0);
    in_child(dies_before_its_event);
    open("batches", O_RDONLY);
}

SCENARIO(awaits_a_crashed_worker_s_eventfd) {
    in_child(abort);
    eventfd_t count = 0;
    eventfd_read(eventfd(0, 0), &count);
}

SCENARIO(awaits_an_eventfd_after_a_noticed_death) {
    status_of(in_child(dies_before_its_event));
    eventfd_t count = 0;
    eventfd_read(eventfd(0, 0), &count);
}

struct Mailbox {
    std::mutex mutex;
    std::condition_variable changed;
    bool has_reader = false;
};

NAMED static void await_mail(Mailbox* box) {
    std::unique_lock lock(box->mutex);
    box->has_reader = true;
    box->changed.wait(lock, [] { return false; });
}

NAMED static void start_reader(Mailbox& box) {
    std::thread(await_mail, &box).detach();
    for (bool is_waiting = false; !is_waiting; std::this_thread::sleep_for(1ms)) {
        const std::lock_guard lock(box.mutex);
        is_waiting = box.has_reader;
    }
}

SCENARIO(destroys_a_condition_in_use) {
    Mailbox box;
    start_reader(box);
}

SCENARIO(exit_destroys_a_condition_in_use) {
    static Mailbox box;
    start_reader(box);
}

static std::atomic<int> state;

SCENARIO(atomic_is_never_notified) {
    std::thread([] {}).join();
    state.wait(0);
}

SCENARIO(atomic_awaits_the_handler) {
    std::signal(SIGTERM, [](int) {
        state = 1;
        state.notify_all();
    });
    std::thread([] {}).join();
    state.wait(0);
}

static int member() { return openmp<int()>("omp_get_thread_num")(); }

static std::atomic<int> holders;

NAMED static void lock_both(int* first, int* second) {
    auto* const omp_set_lock = openmp<void(int*)>("omp_set_lock");
    omp_set_lock(first);
    for (++holders; holders != 2;) std::this_thread::sleep_for(1ms);
    omp_set_lock(second);
    --holders;
}

static int rows;
static int columns;

NAMED static void sum_columns() { lock_both(&columns, &rows); }

SCENARIO(openmp_locks_are_crossed) {
    in_parallel([](void*) { member() == 0 ? lock_both(&rows, &columns) : sum_columns(); });
}

SCENARIO(openmp_member_is_slow) {
    in_parallel([](void*) {
        if (member() != 0) std::this_thread::sleep_for(300s);
    });
}

// Both members spend most of their time at the runtime's barriers.
SCENARIO(openmp_regions_are_tiny) {
    std::thread([] {
        auto* const parallel = openmp<void(void (*)(void*), void*, unsigned, unsigned)>("GOMP_parallel");
        for (static std::atomic<long> step; step >= 0; ++step) parallel([](void*) {}, nullptr, 2, 0);
    }).join();
}
