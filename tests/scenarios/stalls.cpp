// Jobs that make no progress for reasons that no lock explains.
#include <cuda.h>
#include <cuda_runtime_api.h>
#include <dlfcn.h>
#include <fcntl.h>
#include <link.h>
#include <semaphore.h>
#include <sys/epoll.h>
#include <sys/file.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/stat.h>

#include <atomic>
#include <cmath>
#include <condition_variable>
#include <csignal>
#include <filesystem>
#include <future>
#include <latch>
#include <mutex>
#include <thread>

#include "tests/scenarios/stall_parts.h"

using namespace std::chrono_literals;

static std::atomic<bool> has_checked;
static std::atomic<bool> has_signalled;

static void await_flag(const std::atomic<bool>& flag) {
    while (!flag) std::this_thread::sleep_for(1ms);
}

// ---- Signals that never come ---------------------------------------------------------------------

NAMED static void check_then_wait() {
    std::unique_lock lock(state_lock);
    has_checked = true;
    await_flag(has_signalled);
    changed.wait(lock);
}

NAMED static void signal_without_mutex() {
    changed.notify_one();
    has_signalled = true;
}

SCENARIO(signal_in_the_gap) {
    std::thread waiter(check_then_wait);
    await_flag(has_checked);
    signal_without_mutex();
    waiter.join();
}

SCENARIO(signal_too_early) {
    std::thread(signal_without_mutex).join();
    check_then_wait();
}

NAMED static void idle() {
    for (;;) std::this_thread::sleep_for(1h);
}

SCENARIO(signal_too_early_beside_idler) {
    std::thread(idle).detach();
    signal_too_early();
}

NAMED static void produce_and_leave() {
    for (int i = 0; i < 3; ++i) sem_post(&items);
}
NAMED static void consume() {
    for (;;) sem_wait(&items);
}

SCENARIO(producer_left) {
    sem_init(&items, 0, 0);
    std::thread(produce_and_leave).detach();
    consume();
}

NAMED static void meet(Barrier* barrier) { barrier->wait(); }

SCENARIO(barrier_short_of_one) {
    Barrier barrier(3);
    std::thread(meet, &barrier).detach();
    meet(&barrier);
}

SCENARIO(barrier_after_a_callback) {
    cudaLaunchHostFunc(
        nullptr, [](void*) {}, nullptr);
    barrier_short_of_one();
}

NAMED static void run_short_shard(Barrier* barrier) { barrier->wait(); }

SCENARIO(barrier_member_returns) {
    Barrier barrier(3);
    std::thread(run_short_shard, &barrier).detach();
    std::thread([&] {
        for (;;) meet(&barrier);
    }).detach();
    for (;;) meet(&barrier);
}

SCENARIO(barrier_is_made_anew) {
    Barrier barrier(2);
    std::thread member(run_short_shard, &barrier);
    meet(&barrier);
    member.join();
    pthread_barrier_destroy(&barrier.barrier);
    pthread_barrier_init(&barrier.barrier, nullptr, 2);
    meet(&barrier);
}

NAMED static void await_subtask() {
    std::promise<void> never_started;
    never_started.get_future().get();
}

SCENARIO(task_awaits_subtask) {
    std::packaged_task<void()> task(await_subtask);
    std::future<void> result = task.get_future();
    std::thread(std::move(task)).detach();
    result.get();
}

SCENARIO(latch_short_of_one) {
    std::latch loaded(2);
    std::thread([&] { loaded.count_down(); }).join();
    loaded.wait();
}

NAMED static void announce_under(std::mutex* outer) {
    const std::scoped_lock held(*outer);
    changed.notify_one();
}

SCENARIO(condition_under_outer_lock) {
    std::mutex outer;
    const std::scoped_lock held(outer);
    std::thread(announce_under, &outer).detach();
    std::unique_lock inner(state_lock);
    changed.wait(inner, [] { return is_ready.load(); });
}

NAMED static void start_service() {
    static std::thread service(wait_for_orders);
    std::atexit([] { service.join(); });
}

SCENARIO(exit_joins_service) { start_service(); }

// ---- Locks that are never released ---------------------------------------------------------------

NAMED static void beat() {
    for (;;) {
        std::fputs("alive\n", stderr);
        std::this_thread::sleep_for(100ms);
    }
}

NAMED static void update_metrics(bool is_valid) {
    state_lock.lock();
    has_checked = true;
    if (!is_valid) return;
    state_lock.unlock();
}

NAMED static void train_slowly() {
    update_metrics(false);
    std::this_thread::sleep_for(1h);
}

SCENARIO(holder_returns) {
    std::thread(beat).detach();
    std::thread(train_slowly).detach();
    await_flag(has_checked);
    update_metrics(true);
}

SCENARIO(semaphore_holder_exits_beside_heartbeat) {
    sem_init(&items, 0, 1);
    std::thread(beat).detach();
    std::thread(take_item).join();
    consume();
}

// ---- Locks that no hook sees ---------------------------------------------------------------------

NAMED static int register_kernels() {
    has_checked = true;
    const std::lock_guard lock(state_lock);
    return 1;
}

NAMED static int registry() {
    static const int kernels = register_kernels();
    return kernels;
}

SCENARIO(static_initializer) {
    const std::lock_guard lock(state_lock);
    std::thread(registry).detach();
    await_flag(has_checked);
    registry();
}

NAMED static void initialize_once() {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, [] { register_kernels(); });
}

SCENARIO(once_initializer) {
    const std::lock_guard lock(state_lock);
    std::thread(initialize_once).detach();
    await_flag(has_checked);
    initialize_once();
}

static std::once_flag has_allocator;
static std::once_flag has_context;
static Barrier both_initialize;
static void initialize_context();

NAMED static void initialize_allocator() {
    both_initialize.wait();
    std::call_once(has_context, initialize_context);
}

NAMED static void initialize_context() {
    both_initialize.wait();
    std::call_once(has_allocator, initialize_allocator);
}

SCENARIO(crossed_initializers) {
    std::thread([] { std::call_once(has_allocator, initialize_allocator); }).detach();
    std::call_once(has_context, initialize_context);
}

NAMED static void initialize_runtime() { std::call_once(has_context, initialize_runtime); }

SCENARIO(initializer_needs_itself) {
    std::thread([] {}).join();
    initialize_runtime();
}

NAMED static void log_under_stream_lock() {
    flockfile(stderr);
    register_kernels();
}
NAMED static void print_progress() { std::fputs("step\n", stderr); }

SCENARIO(stream_lock) {
    const std::lock_guard lock(state_lock);
    std::thread(log_under_stream_lock).detach();
    await_flag(has_checked);
    print_progress();
}

NAMED static int scan_library(struct dl_phdr_info* /*info*/, size_t /*size*/, void* /*data*/) {
    return register_kernels();
}
NAMED static void load_backend() { dlopen(arguments[0], RTLD_NOW); }

NAMED static void format_time(int) {
    const time_t now = 0;
    tm parts{};
    localtime_r(&now, &parts);
}

// libc waits to read the time zone's file with its lock held, and the handler wants that lock too.
SCENARIO(handler_comes_back_into_libc) {
    const std::string zone = std::filesystem::absolute("zone");
    EXPECT(mkfifo(zone.c_str(), 0600) == 0 && setenv("TZ", zone.c_str(), 1) == 0);
    signal(SIGUSR1, format_time);
    std::thread([zone, main = pthread_self()] {
        EXPECT(open(zone.c_str(), O_WRONLY) >= 0);
        pthread_kill(main, SIGUSR1);
    }).detach();
    format_time(0);
}

SCENARIO(loader_lock) {
    const std::lock_guard lock(state_lock);
    std::thread([] { dl_iterate_phdr(scan_library, nullptr); }).detach();
    await_flag(has_checked);
    load_backend();
}

NAMED static void start_worker(void (*work)()) { status_of(in_child(work)); }

SCENARIO(fork_in_static_initializer) {
    const std::lock_guard lock(state_lock);
    std::thread(registry).detach();
    await_flag(has_checked);
    start_worker([] { registry(); });
}

NAMED static void serve_pool() {
    for (;; sem_post(&items)) std::this_thread::sleep_for(1h);
}
NAMED static void start_pool() { std::thread(serve_pool).detach(); }

SCENARIO(fork_after_pool) {
    sem_init(&items, 0, 0);
    start_pool();
    start_worker(consume);
}

// ---- Descriptors ---------------------------------------------------------------------------------

NAMED static void write_warnings(int pipe) {
    for (const char page[4096] = {}; write(pipe, page, sizeof page) > 0;) {
    }
}
NAMED static void wait_without_reading(pid_t child) { status_of(child); }

SCENARIO(full_pipe) {
    int ends[2];
    EXPECT(pipe(ends) == 0);
    wait_without_reading(in_child([&] { write_warnings(ends[1]); }));
}

NAMED static void read_to_the_end(int pipe) {
    for (char byte = 0; read(pipe, &byte, 1) > 0;) {
    }
}

SCENARIO(own_end_left_open) {
    int ends[2];
    EXPECT(socketpair(AF_UNIX, SOCK_STREAM, 0, ends) == 0);
    status_of(in_child([&] { EXPECT(write(ends[1], "x", 1) == 1); }));
    read_to_the_end(ends[0]);
}

SCENARIO(child_leaves_its_own_end_open) {
    int ends[2];
    EXPECT(pipe(ends) == 0);
    const pid_t child = in_child([&] { read_to_the_end(ends[0]); });
    close(ends[1]);
    status_of(child);
}

NAMED static void idle_helper() { sleep_for_ever(); }

SCENARIO(sibling_keeps_the_input_open) {
    FILE* compressor = popen("exec cat", "w");
    in_child(idle_helper);
    pclose(compressor);
}

NAMED static int lock_cache() {
    const int file = open("cache.lock", O_RDWR | O_CREAT, 0600);
    EXPECT(flock(file, LOCK_EX) == 0);
    return file;
}

SCENARIO(inherited_file_lock) {
    const int file = lock_cache();
    in_child(idle_helper);
    close(file);
    lock_cache();
}

SCENARIO(tries_an_inherited_lock) {
    const int file = lock_cache();
    in_child(idle_helper);
    close(file);
    const int again = open("cache.lock", O_RDWR);
    while (flock(again, LOCK_EX | LOCK_NB) != 0) usleep(20'000);
}

SCENARIO(stopped_child) {
    start_worker([] { raise(SIGSTOP); });
}

// ---- Loops ---------------------------------------------------------------------------------------

NAMED static void spin_and_count() {
    for (std::atomic<long> attempts = 0; !is_ready; ++attempts) std::this_thread::yield();
}

NAMED static void poll_for_file() {
    while (access("never.done", F_OK) != 0) std::this_thread::sleep_for(20ms);
}

NAMED static void keep_trying() {
    while (!state_lock.try_lock()) {
    }
}

SCENARIO(spins) {
    be_a_job();
    spin_on_flag();
}

SCENARIO(yields) { std::thread(spin_and_count).join(); }
SCENARIO(polls) { std::thread(poll_for_file).join(); }

SCENARIO(retries) {
    state_lock.lock();
    std::thread(keep_trying).join();
}

SCENARIO(polls_beside_idler) {
    std::thread(idle).detach();
    poll_for_file();
}

SCENARIO(polls_beside_heartbeat) {
    std::thread(beat).detach();
    poll_for_file();
}

NAMED static void keep_trying_patiently(std::timed_mutex* mutex) {
    while (!mutex->try_lock_for(20ms)) {
    }
}

SCENARIO(retries_with_timeout) {
    std::timed_mutex mutex;
    mutex.lock();
    std::thread(keep_trying_patiently, &mutex).join();
}

NAMED static void keep_trying_at_leisure(std::mutex* mutex) {
    while (!mutex->try_lock()) usleep(1000);
}

NAMED static void end_with_the_lock(std::mutex* mutex) { mutex->lock(); }

SCENARIO(retries_an_ended_thread_s_lock) {
    std::mutex mutex;
    std::thread(end_with_the_lock, &mutex).join();
    keep_trying_at_leisure(&mutex);
}

NAMED static void sleep_with_the_lock(std::mutex* mutex, std::atomic<bool>* has_it) {
    const std::lock_guard lock(*mutex);
    *has_it = true;
    pause();
}

SCENARIO(child_retries_an_inherited_lock) {
    std::mutex mutex;
    std::atomic<bool> has_it = false;
    std::thread(sleep_with_the_lock, &mutex, &has_it).detach();
    while (!has_it) usleep(1000);
    if (fork() == 0) keep_trying_at_leisure(&mutex);
    wait(nullptr);
}

// ---- The simulated device ------------------------------------------------------------------------

NAMED static void release_buffer(void* /*data*/) { const std::lock_guard lock(state_lock); }
NAMED static void drain_stream(cudaStream_t stream) { cudaStreamSynchronize(stream); }

SCENARIO(callback_needs_lock) {
    cudaStream_t stream = nullptr;
    cudaStreamCreate(&stream);
    const std::lock_guard lock(state_lock);
    cudaLaunchHostFunc(stream, release_buffer, nullptr);
    drain_stream(stream);
}

NAMED static void idle_loader(int pipe) { read_to_the_end(pipe); }
NAMED static void read_loss() { cudaDeviceSynchronize(); }

SCENARIO(synchronize_beside_idle_workers) {
    int ends[2];
    EXPECT(pipe(ends) == 0);
    for (int i = 0; i < 3; ++i) in_child([&] { idle_loader(ends[0]); });
    read_loss();
}

// The arguments are a library with device code, and the compiler.
SCENARIO(compile_ptx) {
    cudaFree(nullptr);
    auto* create = reinterpret_cast<void (*)(void*)>(dlsym(dlopen(arguments[0], RTLD_NOW), "create_handle"));
    create(dlsym(dlopen(arguments[1], RTLD_NOW), "compile"));
}

// ---- The monitor itself ---------------------------------------------------------------------------

// Waits for a byte on standard input, and ends well unless a wait of its has been interrupted.
SCENARIO(is_not_disturbed) {
    std::thread([] {
        epoll_event event{};
        epoll_wait(epoll_create1(0), &event, 1, -1);
        _exit(3);
    }).detach();
    std::thread(spin_on_flag).detach();
    char byte = 0;
    EXPECT(read(STDIN_FILENO, &byte, 1) == 1);
    _exit(0);
}

SCENARIO(sees_no_child) {
    be_a_job();
    EXPECT(waitpid(-1, nullptr, __WALL | WNOHANG) == -1 && errno == ECHILD);
    say_ready();
    close(STDOUT_FILENO);
    sleep_for_ever();
}

SCENARIO(adopts_orphans) {
    prctl(PR_SET_CHILD_SUBREAPER, 1);
    status_of(in_child(be_a_job));
    sees_no_child();
}
