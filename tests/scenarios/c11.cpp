// Programs written with C11's threads, which glibc builds on pthreads from the inside.
#include <sys/resource.h>
#include <threads.h>

#include <atomic>

#include "tests/scenarios/scenario.h"

static mtx_t index_lock;
static mtx_t cache_lock;
static mtx_t gate;
static cnd_t changed;
static std::atomic<int> arrived;

static void initialize() {
    for (mtx_t* lock : {&index_lock, &cache_lock, &gate}) EXPECT(mtx_init(lock, mtx_timed) == thrd_success);
    EXPECT(cnd_init(&changed) == thrd_success);
}

NAMED static thrd_t start(thrd_start_t routine, void* argument = nullptr) {
    thrd_t thread{};
    if (thrd_create(&thread, routine, argument) != thrd_success) std::abort();
    return thread;
}

NAMED static void take_both(mtx_t& first, mtx_t& second, bool meets) {
    mtx_lock(&first);
    for (arrived += meets ? 1 : 0; meets && arrived < 2;) usleep(1000);
    mtx_lock(&second);
    mtx_unlock(&second);
    mtx_unlock(&first);
}

NAMED static int look_up(void* meets) {
    take_both(index_lock, cache_lock, meets != nullptr);
    return 0;
}

NAMED static int evict(void* meets) {
    take_both(cache_lock, index_lock, meets != nullptr);
    return 0;
}

template <thrd_start_t routine>
static int behind_gate(void* argument) {
    mtx_lock(&gate);
    routine(argument);
    return mtx_unlock(&gate);
}

static void run_together(thrd_start_t a, thrd_start_t b, void* argument = nullptr) {
    initialize();
    for (const thrd_t thread : {start(a, argument), start(b, argument)}) thrd_join(thread, nullptr);
}

SCENARIO(calls) {
    const timespec past{};
    initialize();
    EXPECT(mtx_lock(&gate) == thrd_success && mtx_trylock(&gate) == thrd_busy);
    EXPECT(mtx_timedlock(&gate, &past) == thrd_timedout &&
           cnd_timedwait(&changed, &gate, &past) == thrd_timedout);
    const thrd_t thread = start([](void*) {
        mtx_lock(&gate);
        cnd_signal(&changed);
        cnd_broadcast(&changed);
        mtx_unlock(&gate);
        return -7;
    });
    int result = 0;
    EXPECT(cnd_wait(&changed, &gate) == thrd_success && mtx_unlock(&gate) == thrd_success);
    EXPECT(thrd_join(thread, &result) == thrd_success && result == -7);
    EXPECT(thrd_detach(start([](void*) { return 0; })) == thrd_success);
}

SCENARIO(deadlock) { run_together(look_up, evict, &arrived); }
SCENARIO(orders_behind_a_gate) { run_together(behind_gate<look_up>, behind_gate<evict>); }

SCENARIO(orders_apart_by_a_join) {
    initialize();
    thrd_join(start(look_up), nullptr);
    evict(nullptr);
}

NAMED static int announce(void* /*unused*/) { return cnd_signal(&changed); }

SCENARIO(signal_too_early) {
    initialize();
    thrd_join(start(announce), nullptr);
    mtx_lock(&gate);
    cnd_wait(&changed, &gate);
}

NAMED static void handle_request() {
    start([](void*) { return 0; });
}

SCENARIO(never_joins) {
    const rlimit limit{1 << 30, 1 << 30};
    EXPECT(setrlimit(RLIMIT_AS, &limit) == 0);
    for (int i = 0; i < 1000; ++i) handle_request();
}

NAMED static bool try_to_start() {
    thrd_t thread{};
    return thrd_create(&thread, announce, nullptr) == thrd_success;
}

NAMED static void give_up() { std::abort(); }

SCENARIO(gives_up_elsewhere) {
    const rlimit limit{1 << 30, 1 << 30};
    EXPECT(setrlimit(RLIMIT_AS, &limit) == 0);
    for (int i = 0; i < 1000 && try_to_start(); ++i) {
    }
    give_up();
}
