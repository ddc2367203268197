// Things that programs do which a preloaded library can break. Each exits with 0 if unharmed.
#include <dirent.h>
#include <dlfcn.h>
#include <fcntl.h>
#include <semaphore.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/shm.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/time.h>

#include <array>
#include <atomic>
#include <cerrno>
#include <climits>
#include <csetjmp>
#include <csignal>
#include <fstream>
#include <mutex>
#include <thread>
#include <vector>

#include "tests/scenarios/scenario.h"

static std::mutex some_lock;

// Enough to need new stacks, a full ring and a new thread, and so the file to grow.
NAMED static void work() {
    std::thread([] {
        for (int i = 0; i < 1000; ++i) const std::lock_guard held(some_lock);
    }).join();
    for (int i = 0; i < 1000; ++i) const std::lock_guard held(some_lock);
}

static int count_entries(const char* folder) {
    int count = 0;
    DIR* listing = opendir(folder);
    while (readdir(listing) != nullptr) ++count;
    closedir(listing);
    return count;
}

SCENARIO(errno_and_dlerror) {
    EXPECT(dlopen("/nonexistent.so", RTLD_NOW) == nullptr);
    errno = EDOM;
    for (int i = 0; i < 1000; ++i) const std::lock_guard held(some_lock);
    auto& shared = in_shared_memory<SharedMutex>();
    EXPECT(shared.lock() == 0 && shared.unlock() == 0);
    EXPECT(errno == EDOM && dlerror() != nullptr);
}

SCENARIO(nothing_extra_to_see) {
    for (int i = 0; i < 1000; ++i) const std::lock_guard held(some_lock);
    std::printf("%d descriptors, %d threads\n", count_entries("/proc/self/fd"),
                count_entries("/proc/self/task"));
    for (const char* name :
         {"cuMemAlloc_v2", "cudaMalloc", "cublasCreate_v2", "cuInit", "cuGetProcAddress"}) {
        std::printf("%s %d\n", name, dlsym(RTLD_DEFAULT, name) != nullptr ? 1 : 0);
    }
    EXPECT(wait(nullptr) == -1 && errno == ECHILD);
}

SCENARIO(closes_everything_and_moves) {
    for (int descriptor = 0; descriptor < 1024; ++descriptor) close(descriptor);
    EXPECT(chdir("/") == 0);
    clearenv();
    work();
    EXPECT(open("/dev/null", O_RDONLY) == 0);
}

// As a daemon does. Whatever the recorder had open, these numbers are now the program's.
SCENARIO(reuses_descriptors) {
    work();
    for (int descriptor = 3; descriptor < 1024; ++descriptor) close(descriptor);
    for (int descriptor = 3; descriptor < 100; ++descriptor) EXPECT(memfd_create("own", 0) == descriptor);
    std::thread(work).join();
    EXPECT(status_of(in_child(work)) == 0);
    for (int descriptor = 3; descriptor < 100; ++descriptor) EXPECT(lseek(descriptor, 0, SEEK_END) == 0);
}

SCENARIO(changes_user) {
    EXPECT(setgid(65534) == 0 && setuid(65534) == 0);
    work();
    EXPECT(status_of(in_child(work)) == 0);
    std::puts("done");
}

SCENARIO(leaves_dev_shm_alone) {
    work();
    std::ifstream map("/proc/self/maps");
    for (std::string line; std::getline(map, line);) EXPECT(line.find("/dev/shm") == std::string::npos);
}

SCENARIO(checked_and_robust_mutexes) {
    Mutex checked(PTHREAD_MUTEX_ERRORCHECK);
    EXPECT(checked.unlock() == EPERM && checked.lock() == 0 && checked.lock() == EDEADLK);
    std::thread([&] { EXPECT(checked.unlock() == EPERM); }).join();
    EXPECT(checked.unlock() == 0);

    Mutex robust(PTHREAD_MUTEX_DEFAULT, PTHREAD_PROCESS_PRIVATE, PTHREAD_MUTEX_ROBUST);
    std::thread([&] { robust.lock(); }).join();
    EXPECT(robust.lock() == EOWNERDEAD && pthread_mutex_consistent(&robust.mutex) == 0 &&
           robust.unlock() == 0);
    std::thread([&] { robust.lock(); }).join();
    EXPECT(robust.lock() == EOWNERDEAD && robust.unlock() == 0 && robust.lock() == ENOTRECOVERABLE);
}

// What programs that were linked long ago, or by conda, are bound to.
extern "C" int old_cond_signal(void*);
extern "C" int old_cond_timedwait(void*, pthread_mutex_t*, const timespec*);
extern "C" int old_sem_post(sem_t*);
asm(".symver old_cond_signal, pthread_cond_signal@GLIBC_2.2.5\n"
    ".symver old_cond_timedwait, pthread_cond_timedwait@GLIBC_2.2.5\n"
    ".symver old_sem_post, sem_post@GLIBC_2.2.5");

SCENARIO(old_symbol_versions) {
    struct {
        void* condition = nullptr;  // all that the old kind has
        char beyond[64] = {};
    } old;
    const timespec past{};
    const std::lock_guard held(some_lock);
    EXPECT(old_cond_timedwait(&old, some_lock.native_handle(), &past) == ETIMEDOUT &&
           old_cond_signal(&old) == 0);
    EXPECT(std::string(old.beyond, sizeof old.beyond) == std::string(sizeof old.beyond, '\0'));
    sem_t semaphore;
    EXPECT(sem_init(&semaphore, 0, 0) == 0 && old_sem_post(&semaphore) == 0);
}

// Hooks that have never run, from stacks that are new, while another thread has the loader's lock.
SCENARIO(first_calls_during_dlopen) {
    int ends[2];
    EXPECT(socketpair(AF_UNIX, SOCK_STREAM, 0, ends) == 0 && dup2(ends[1], 9) == 9);
    std::thread loader([] { EXPECT(dlopen(arguments[0], RTLD_NOW) != nullptr); });
    char byte = 0;
    EXPECT(read(ends[0], &byte, 1) == 1);
    pthread_rwlock_t lock = PTHREAD_RWLOCK_INITIALIZER;
    sem_t semaphore;
    EXPECT(pthread_rwlock_wrlock(&lock) == 0 && pthread_rwlock_unlock(&lock) == 0);
    EXPECT(sem_init(&semaphore, 0, 1) == 0 && sem_wait(&semaphore) == 0 && sem_post(&semaphore) == 0);
    EXPECT(write(ends[0], &byte, 1) == 1);
    loader.join();
}

SCENARIO(no_descriptors_left) {
    const rlimit few{3, 3};
    setrlimit(RLIMIT_NOFILE, &few);
    work();
}

SCENARIO(cancellation) {
    static std::atomic<int> unwound;
    struct Guard {
        ~Guard() { ++unwound; }
    };
    static pthread_cond_t never = PTHREAD_COND_INITIALIZER;
    static sem_t empty;
    sem_init(&empty, 0, 0);
    void (*const waits[])() = {
        [] {
            const std::unique_lock held(some_lock);
            for (;;) pthread_cond_wait(&never, some_lock.native_handle());
        },
        [] { sem_wait(&empty); },
    };
    for (const auto wait_for_ever : waits) {
        std::thread thread([=] {
            const Guard guard;
            wait_for_ever();
        });
        pthread_cancel(thread.native_handle());
        thread.join();
    }
    EXPECT(unwound == 2 && some_lock.try_lock());
}

static void tick_every(long microseconds, void (*handler)(int)) {
    std::signal(SIGPROF, handler);
    sigevent event{};
    event.sigev_notify = SIGEV_SIGNAL;
    event.sigev_signo = SIGPROF;
    timer_t timer{};
    const itimerspec period{{0, microseconds * 1000}, {0, microseconds * 1000}};
    EXPECT(timer_create(CLOCK_MONOTONIC, &event, &timer) == 0 &&
           timer_settime(timer, 0, &period, nullptr) == 0);
}

SCENARIO(sem_post_in_handler) {
    static sem_t ticks;
    static std::atomic<int> posted;
    sem_init(&ticks, 0, 0);
    tick_every(200, [](int) { posted += sem_post(&ticks) == 0 ? 1 : 0; });
    while (posted < 1000) const std::lock_guard held(some_lock);
    std::signal(SIGPROF, SIG_IGN);
    int value = 0;
    EXPECT(sem_getvalue(&ticks, &value) == 0 && value == posted);
}

NAMED static void after_the_jumps() { const std::lock_guard held(some_lock); }

SCENARIO(longjmp_from_handler) {
    static sigjmp_buf again;
    static std::atomic<int> jumps;
    static sem_t plenty;
    sem_init(&plenty, 0, 0);
    if (sigsetjmp(again, 1) == 0) tick_every(300, [](int) { siglongjmp(again, 1); });
    if (++jumps < 300) {
        for (;;) sem_post(&plenty);
    }
    std::signal(SIGPROF, SIG_IGN);
    sem_post(&plenty);
    after_the_jumps();
}

SCENARIO(fork_in_handler) {
    static std::atomic<int> forks;
    static std::atomic<bool> is_child;
    tick_every(5000, [](int) {
        if (forks == 40) return;
        const pid_t child = fork();
        is_child = child == 0;
        if (child != 0) EXPECT(status_of(child) == 0);
        ++forks;
    });
    while (forks < 40 && !is_child) const std::lock_guard held(some_lock);
    for (int i = 0; i < 500; ++i) const std::lock_guard held(some_lock);
}

// No fork handler runs, and no hook sees it.
SCENARIO(raw_fork) {
    work();
    const auto child = pid_t(syscall(SYS_clone, SIGCHLD, 0, 0, 0, 0));
    if (child == 0) {
        sem_t only_here;
        _exit(sem_init(&only_here, 0, 0));
    }
    EXPECT(status_of(child) == 0);
}

SCENARIO(smallest_stacks) {
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    EXPECT(pthread_attr_setstacksize(&attributes, std::max<long>(16 << 10, PTHREAD_STACK_MIN)) == 0);
    const auto body = [](void*) -> void* {
        auto& shared = in_shared_memory<SharedMutex>();
        for (int i = 0; i < 200; ++i) {
            const std::lock_guard outer(some_lock);
            const std::lock_guard inner(shared);
        }
        EXPECT(status_of(in_child([] {})) == 0);
        return nullptr;
    };
    pthread_t thread = 0;
    EXPECT(pthread_create(&thread, &attributes, body, nullptr) == 0 && pthread_join(thread, nullptr) == 0);
}

SCENARIO(late_calls) {
    pthread_key_t key = 0;
    pthread_key_create(&key, [](void*) { some_lock.unlock(); });
    std::thread([&] {
        some_lock.lock();
        pthread_setspecific(key, &key);
    }).join();
    std::atexit([] { const std::lock_guard held(some_lock); });
    std::thread([] { work(); }).detach();
    pthread_exit(nullptr);
}

// The thread unmaps its own handle, possibly before pthread_create has returned.
SCENARIO(thread_frees_its_handle) {
    static std::atomic<int> done;
    const auto body = [](void* page) -> void* {
        pthread_detach(pthread_self());
        munmap(page, 4096);
        ++done;
        return nullptr;
    };
    for (int i = 0; i < 1000; ++i) {
        pthread_t* handle = &in_shared_memory<pthread_t>();
        void* volatile page = handle;
        EXPECT(pthread_create(handle, nullptr, body, page) == 0);
        while (done < i - 4) std::this_thread::yield();
    }
    while (done < 1000) std::this_thread::yield();
}

static void call_plugin(const char* path, int (*close_plugin)(void*) = dlclose) {
    void* plugin = dlopen(path, RTLD_NOW);
    EXPECT(plugin != nullptr);
    reinterpret_cast<void (*)()>(dlsym(plugin, "run_plugin"))();
    close_plugin(plugin);
}

SCENARIO(plugins_in_turn) {
    for (char** path = arguments; *path != nullptr; ++path) call_plugin(*path);
}

// The loader's own dlclose, as a library that was loaded with RTLD_DEEPBIND gets it.
SCENARIO(plugins_closed_unseen) {
    const auto close_unseen =
        reinterpret_cast<int (*)(void*)>(dlsym(dlopen("libc.so.6", RTLD_NOW), "dlclose"));
    for (char** path = arguments; *path != nullptr; ++path)
        call_plugin(*path, close_unseen != nullptr ? close_unseen : dlclose);
}

// A hand-written fiber whose unwind rules lead past its stack, into a mapping that later goes.
extern "C" void run_on_stack(void* top, void (*body)());
asm(".pushsection .text\n run_on_stack:\n .cfi_startproc\n push %rbx\n .cfi_adjust_cfa_offset 8\n mov %rsp, "
    "%rbx\n"
    "mov %rdi, %rsp\n call *%rsi\n mov %rbx, %rsp\n pop %rbx\n ret\n .cfi_endproc\n .popsection");

SCENARIO(fiber_beside_a_mapping) {
    constexpr size_t kStack = 64 << 10;
    char* memory = in_shared_memory<std::array<char, kStack + 4096>>().data();
    for (int round = 0; round < 2; ++round) {
        run_on_stack(memory + kStack, [] { const std::lock_guard held(some_lock); });
        if (round == 0) munmap(memory + kStack, 4096);
    }
}

constexpr size_t kHalf = 512 << 10;  // the kernel may move a larger mapping, to align it

// The way to make a ring that is mapped twice in a row. The kernel fills the highest gap from its top.
static char* find_free_range() {
    const long range = syscall(SYS_mmap, 0, 2 * kHalf, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    EXPECT(range != -1 && munmap(reinterpret_cast<void*>(range), 2 * kHalf) == 0);
    return reinterpret_cast<char*>(range);
}

SCENARIO(maps_a_free_range_in_halves) {
    const int file = open("/proc/self/exe", O_RDONLY);
    char* range = find_free_range();
    for (char* half : {range, range + kHalf})
        EXPECT(mmap(half, kHalf, PROT_READ, MAP_PRIVATE, file, 0) == half);
}

SCENARIO(attaches_a_segment_twice_in_a_row) {
    const int segment = shmget(IPC_PRIVATE, kHalf, 0600);
    char* range = find_free_range();
    const bool is_placed =
        shmat(segment, range, 0) == range && shmat(segment, range + kHalf, 0) == range + kHalf;
    EXPECT(shmctl(segment, IPC_RMID, nullptr) == 0 && is_placed);
}

static size_t locked_kibibytes() {
    std::ifstream status("/proc/self/status");
    size_t amount = 0;
    for (std::string word; status >> word && word != "VmLck:";) {
    }
    EXPECT(status >> amount);
    return amount;
}

SCENARIO(locks_its_future_memory) {
    if (mlockall(MCL_FUTURE) != 0) return;  // not allowed at all
    const void* memory = mmap(nullptr, 128 << 10, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    EXPECT(memory == MAP_FAILED || locked_kibibytes() < 2048);
}

NAMED static void lock_below(size_t bytes) {
    static_cast<volatile char*>(alloca(bytes + 1))[0] = 0;
    const std::lock_guard held(some_lock);
}

// With no guard page between them, the fiber's stack passes for a part of the thread's.
SCENARIO(fiber_below_a_thread_is_unmapped) {
    constexpr size_t kStack = 256 << 10;
    const auto body = [](void* fiber_stack) -> void* {
        run_on_stack(static_cast<char*>(fiber_stack) + kStack, [] {
            for (size_t i = 0; i < 100; ++i) lock_below(16 * i);
        });
        munmap(fiber_stack, kStack);
        for (size_t i = 0; i < 100; ++i) lock_below(592 * i);
        return nullptr;
    };
    constexpr size_t kRounds = 200;
    auto* room = static_cast<char*>(
        mmap(nullptr, kRounds * 2 * kStack, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
    // At other addresses each time, on which it depends whether a stack is mistaken.
    for (char* memory = room; memory < room + kRounds * 2 * kStack; memory += 2 * kStack) {
        pthread_attr_t attributes;
        pthread_attr_init(&attributes);
        pthread_attr_setstack(&attributes, memory + kStack, kStack);
        pthread_t thread{};
        EXPECT(pthread_create(&thread, &attributes, body, memory) == 0 && pthread_join(thread, nullptr) == 0);
        munmap(memory + kStack, kStack);
    }
}

SCENARIO(asynchronous_cancellation) {
    for (int i = 0; i < 400; ++i) {
        static std::atomic<bool> is_running;
        is_running = false;
        const auto body = [](void*) -> void* {
            sem_t own;
            sem_init(&own, 0, 0);
            pthread_setcanceltype(PTHREAD_CANCEL_ASYNCHRONOUS, nullptr);  // NOLINT(bugprone-*)
            for (is_running = true;;) sem_post(&own);
        };
        pthread_t thread = 0;
        EXPECT(pthread_create(&thread, nullptr, body, nullptr) == 0);
        while (!is_running) usleep(50);
        EXPECT(pthread_cancel(thread) == 0 && pthread_join(thread, nullptr) == 0);
    }
}

SCENARIO(allocates_in_threads_and_forks) {
    std::vector<std::jthread> threads;
    threads.reserve(4);
    for (int i = 0; i < 4; ++i) {
        threads.emplace_back([] {
            for (size_t size = 1; size < 4'000'000; size += size / 64 + 1)
                EXPECT(std::vector<char>(size, 1).back() == 1);
            EXPECT(status_of(in_child([] { EXPECT(std::string(100'000, 'x').back() == 'x'); })) == 0);
        });
    }
}

SCENARIO(works_when_told) {
    say_ready();
    EXPECT(getchar() == '\n');
    work();
    EXPECT(status_of(in_child(work)) == 0);
}

SCENARIO(works_with_children) {
    work();
    for (int i = 0; i < 3; ++i) EXPECT(status_of(in_child(work)) == 0);
    EXPECT(std::system("true") == 0);
    std::puts("done");
}

// 75 MiB of stacks and 100 of data fit, and a signal stack for each thread would not.
SCENARIO(many_threads_in_little_address_space) {
    constexpr unsigned kThreads = 300;
    const rlimit little{256 << 20, 256 << 20};
    EXPECT(setrlimit(RLIMIT_AS, &little) == 0);
    static Barrier barrier(kThreads + 1);
    pthread_attr_t attributes;
    EXPECT(pthread_attr_init(&attributes) == 0 && pthread_attr_setstacksize(&attributes, 256 << 10) == 0);
    const auto arrive = [](void*) -> void* {
        barrier.wait();
        barrier.wait();
        return nullptr;
    };
    pthread_t threads[kThreads];
    for (pthread_t& thread : threads) EXPECT(pthread_create(&thread, &attributes, arrive, nullptr) == 0);
    barrier.wait();
    EXPECT(mmap(nullptr, 100 << 20, PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) != MAP_FAILED);
    barrier.wait();
    for (const pthread_t thread : threads) pthread_join(thread, nullptr);
}

// Each thread takes the pending signal before it reaches its routine.
static void start_threads_into(void (*handler)(int)) {
    static sigset_t pending;
    sigaddset(&pending, SIGUSR1);
    signal(SIGUSR1, handler);
    sigset_t none;
    EXPECT(pthread_sigmask(SIG_BLOCK, &pending, &none) == 0);
    pthread_attr_t attributes;
    const auto set_mask = reinterpret_cast<int (*)(pthread_attr_t*, const sigset_t*)>(
        dlsym(RTLD_DEFAULT, "pthread_attr_setsigmask_np"));
    if (set_mask == nullptr) return;
    EXPECT(pthread_attr_init(&attributes) == 0 && set_mask(&attributes, &none) == 0);
    for (int i = 0; i < 400; ++i) {
        pthread_t thread{};
        kill(getpid(), SIGUSR1);
        EXPECT(pthread_create(
                   &thread, &attributes, [](void*) -> void* { return nullptr; }, nullptr) == 0);
        usleep(1000);
        pthread_detach(thread);
    }
}

SCENARIO(handler_unmaps_on_a_new_thread) {
    start_threads_into([](int) { munmap(reinterpret_cast<void*>(uintptr_t{0x1234} << 24), 4096); });
}

SCENARIO(handler_posts_on_a_new_thread) {
    static sem_t ticks;
    sem_init(&ticks, 0, 0);
    start_threads_into([](int) { sem_post(&ticks); });
}
