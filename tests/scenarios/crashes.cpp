// Programs that crash, and programs that handle their faults.
#include <cuda_runtime_api.h>
#include <dlfcn.h>
#include <fcntl.h>
#include <sys/resource.h>
#include <sys/shm.h>

#include <cassert>
#include <csetjmp>
#include <csignal>
#include <cstring>
#include <stdexcept>
#include <thread>

#include "tests/scenarios/scenario.h"

namespace {

int* volatile nowhere = nullptr;
volatile int zero = 0;
sigjmp_buf landing;
char* page;

NAMED void write_through_null() { nowhere[4] = 1; }

NAMED int recurse(int depth) {
    volatile char frame[200] = {char(depth)};
    return zero != 0 ? 0 : recurse(depth + 1) + frame[0];
}

void set_handler(int signal, void (*handler)(int), int flags = 0) {
    struct sigaction action {};
    action.sa_handler = handler;
    action.sa_flags = flags;
    EXPECT(sigaction(signal, &action, nullptr) == 0);
}

void say(const char* line) { EXPECT(write(STDOUT_FILENO, line, std::strlen(line)) > 0); }

void start_idle_thread() { std::thread(sleep_for_ever).detach(); }

void map_forbidden_page() {
    page = static_cast<char*>(mmap(nullptr, 4096, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
}

NAMED void touch_page() { *static_cast<volatile char*>(page) = 1; }

}  // namespace

SCENARIO(null_pointer) {
    Mutex mutex;
    mutex.lock();
    mutex.unlock();
    write_through_null();
}

SCENARIO(read_only) { *const_cast<volatile char*>(&"constant"[0]) = 0; }

SCENARIO(unmapped) {
    page = reinterpret_cast<char*>(uintptr_t{0x1234} << 24);
    touch_page();
}

namespace {

constexpr size_t kLarge = 40 << 20;  // glibc maps any such block by itself

NAMED void map_shard() {
    page = static_cast<char*>(mmap(nullptr, kLarge, PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0));
}
NAMED void evict_shard() { EXPECT(munmap(page, kLarge) == 0); }
NAMED void drop_batch() { std::free(page); }

}  // namespace

SCENARIO(after_munmap) {
    map_shard();
    std::thread(evict_shard).join();
    touch_page();
}

// The recorder takes more memory for the thread's stacks and locks, and must not take it from the hole.
SCENARIO(after_munmap_and_more_recording) {
    static Barrier barrier;
    std::thread([] {
        barrier.wait();
        barrier.wait();
        static Mutex outer;
        static Mutex inner[2000];
        outer.lock();
        for (Mutex& mutex : inner) {
            mutex.lock();
            mutex.unlock();
        }
        barrier.wait();
        sleep_for_ever();  // its end would make glibc map an arena
    }).detach();
    barrier.wait();
    map_shard();
    evict_shard();
    barrier.wait();
    barrier.wait();
    for (size_t at = 0; at < kLarge; at += 4096) EXPECT(msync(page + at, 4096, MS_ASYNC) == -1);
    touch_page();
}

SCENARIO(after_mremap) {
    page = static_cast<char*>(mmap(nullptr, 2 * kLarge, PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
    EXPECT(mremap(page, kLarge, 3 * kLarge, MREMAP_MAYMOVE) != MAP_FAILED);
    touch_page();
}

SCENARIO(after_shmdt) {
    const int segment = shmget(IPC_PRIVATE, 1 << 20, 0600);
    page = static_cast<char*>(shmat(segment, nullptr, 0));
    EXPECT(shmctl(segment, IPC_RMID, nullptr) == 0 && shmdt(page) == 0);
    page += 5000;
    touch_page();
}

SCENARIO(after_free) {
    page = static_cast<char*>(std::malloc(kLarge));
    drop_batch();
    touch_page();  // NOLINT(clang-analyzer-unix.Malloc)
}

SCENARIO(after_realloc) {
    page = static_cast<char*>(std::malloc(2 * kLarge));
    auto* const shrunk = static_cast<char*>(std::realloc(page, kLarge));
    page = shrunk + 2 * kLarge - 1;
    touch_page();
}

SCENARIO(null_after_munmap_of_null) {
    munmap(nowhere, 4096);
    write_through_null();
}

SCENARIO(after_a_failed_munmap) {
    page = reinterpret_cast<char*>(uintptr_t{0x1234} << 24);
    EXPECT(munmap(page - 1, 8192) == -1);
    touch_page();
}

// Into the hole that its freed neighbour has left.
SCENARIO(overruns_a_block) {
    page = static_cast<char*>(std::malloc(kLarge));
    auto* const block = static_cast<char*>(std::malloc(kLarge));
    drop_batch();
    for (page = block;; ++page) touch_page();
}

SCENARIO(after_dlclose) {
    void* plugin = dlopen(arguments[0], RTLD_NOW);
    const auto callback = reinterpret_cast<int (*)()>(dlsym(plugin, "run_plugin"));
    if (arguments[1] != nullptr) callback();
    EXPECT(dlclose(plugin) == 0);
    callback();
}

SCENARIO(bad_call) {
    void (*volatile callback)() = nullptr;
    callback();  // NOLINT(clang-analyzer-core.CallAndMessage)
}

SCENARIO(bad_mutex) { pthread_mutex_lock(reinterpret_cast<pthread_mutex_t*>(nowhere + 16)); }

SCENARIO(truncated_file) {
    const int file = open("shard", O_RDWR | O_CREAT, 0600);
    EXPECT(ftruncate(file, 4096) == 0);
    page = static_cast<char*>(mmap(nullptr, 4096, PROT_WRITE, MAP_SHARED, file, 0));
    EXPECT(ftruncate(file, 0) == 0);
    touch_page();
}

SCENARIO(division) { zero = int(getpid()) / zero; }

SCENARIO(illegal) { __builtin_trap(); }

SCENARIO(assertion) { assert(zero == 1); }

SCENARIO(double_free) {
    void* volatile block = std::malloc(32);
    std::free(block);
    std::free(block);  // NOLINT(clang-analyzer-unix.Malloc)
}

SCENARIO(uncaught) { throw std::out_of_range("no such shard"); }

SCENARIO(joinable) { const std::thread forgotten(sleep_for_ever); }

SCENARIO(throws_past_a_thread) {
    try {
        const std::thread prefetcher(sleep_for_ever);
        uncaught();
    } catch (const std::out_of_range&) {
        _exit(1);
    }
}

struct Stage {
    virtual ~Stage() { finish(); }
    NAMED void finish() { flush(); }  // NOLINT(clang-analyzer-cplusplus.PureVirtualCall)
    virtual void flush() = 0;
};

SCENARIO(pure_virtual) {
    const struct Writer : Stage {
        void flush() override {}
    } writer;
}

SCENARIO(overflow) { recurse(0); }

SCENARIO(overflow_in_thread) { std::thread(recurse, 0).join(); }

SCENARIO(at_exit) { EXPECT(std::atexit(write_through_null) == 0); }

SCENARIO(during_exit) {
    static Barrier barrier;
    std::thread([] {
        barrier.wait();
        write_through_null();
    }).detach();
    EXPECT(std::atexit([] {
               barrier.wait();
               sleep_for_ever();
           }) == 0);
}

SCENARIO(in_cuda_call) {
    void* device = nullptr;
    EXPECT(cudaMalloc(&device, 4096) == cudaSuccess);
    map_forbidden_page();
    cudaMemcpy(page, device, 4096, cudaMemcpyDeviceToHost);
}

SCENARIO(in_worker) {
    _exit(WIFSIGNALED(status_of(in_child(write_through_null))) ? int(number_argument()) : 99);
}

SCENARIO(out_of_descriptors) {
    const rlimit few{16, 16};
    EXPECT(setrlimit(RLIMIT_NOFILE, &few) == 0);
    for (int number = 3; number < 16; ++number) dup2(STDIN_FILENO, number);
    read_only();
}

// As glog does: the signal comes again, and to another thread.
SCENARIO(handler_kills) {
    set_handler(SIGSEGV, [](int number) {
        say("handled\n");
        set_handler(number, SIG_DFL);
        kill(getpid(), number);
        sleep_for_ever();
    });
    std::thread(write_through_null).join();
}

SCENARIO(handler_returns) {
    set_handler(
        SIGSEGV, [](int) { say("handled\n"); }, int(SA_RESETHAND));
    write_through_null();
}

SCENARIO(handler_raises) {
    EXPECT(signal(SIGSEGV, [](int number) {
               say("handled\n");
               EXPECT(signal(number, SIG_DFL) != SIG_DFL && raise(number) == 0);
           }) == SIG_DFL);
    write_through_null();
}

// As a JVM does with a fault that is not its own.
SCENARIO(handler_aborts) {
    set_handler(SIGSEGV, [](int) {
        say("handled\n");
        std::abort();
    });
    write_through_null();
}

SCENARIO(handler_exits) {
    set_handler(SIGSEGV, [](int) {
        say("handled\n");
        _exit(3);
    });
    write_through_null();
}

SCENARIO(abort_handler_returns) {
    set_handler(SIGABRT, [](int) { say("handled\n"); });
    std::abort();
}

SCENARIO(survives) {
    start_idle_thread();
    map_forbidden_page();
    set_handler(SIGSEGV, [](int) { mprotect(page, 4096, PROT_WRITE); });
    for (int i = 0; i < 1000; ++i) {
        touch_page();
        mprotect(page, 4096, PROT_NONE);
    }
    for (const int number : {SIGSEGV, SIGABRT}) {
        set_handler(
            number, [](int) { siglongjmp(landing, 1); }, int(SA_RESETHAND));
        if (sigsetjmp(landing, 1) == 0) number == SIGSEGV ? write_through_null() : std::abort();
    }
    set_handler(SIGABRT, [](int) {});
    EXPECT(raise(SIGABRT) == 0);
    set_handler(SIGBUS, SIG_IGN);
    EXPECT(raise(SIGBUS) == 0);
    if (arguments[0] == nullptr) return;
    say_ready();
    sleep_for_ever();
}

SCENARIO(survives_then_crashes) {
    set_handler(SIGABRT, [](int) {});
    EXPECT(raise(SIGABRT) == 0);
    set_handler(SIGABRT, SIG_DFL);
    assertion();
}

// Prints all that a program can learn of its handlers, to be compared with the untraced run.
SCENARIO(inspects) {
    static void (*const handler)(int) = [](int) {};
    const auto show = [] {
        struct sigaction action {};
        stack_t stack{};
        EXPECT(sigaction(SIGSEGV, nullptr, &action) == 0 && sigaltstack(nullptr, &stack) == 0);
        std::printf("%d %d %d %x %lx %d, stack %d %zu\n", action.sa_handler == SIG_DFL,
                    action.sa_handler == SIG_IGN, action.sa_handler == handler, action.sa_flags,
                    action.sa_mask.__val[0], action.sa_restorer != nullptr, stack.ss_flags, stack.ss_size);
    };
    show();
    std::thread(show).join();
    struct sigaction action {};
    action.sa_handler = handler;
    action.sa_flags = int(SA_RESETHAND | SA_NODEFER);
    sigfillset(&action.sa_mask);
    struct sigaction before {};
    EXPECT(sigaction(SIGSEGV, &action, &before) == 0 && before.sa_handler == SIG_DFL);
    show();
    // The child's handlers are its own, though its memory is not.
    if (vfork() == 0) {            // NOLINT(clang-analyzer-security.insecureAPI.vfork)
        signal(SIGSEGV, SIG_DFL);  // NOLINT(clang-analyzer-unix.Vfork)
        _exit(0);
    }
    show();
    EXPECT(raise(SIGSEGV) == 0);
    show();
    EXPECT(signal(SIGSEGV, SIG_IGN) == SIG_DFL);
    show();
    EXPECT(sysv_signal(SIGSEGV, handler) == SIG_IGN);
    show();
    static char memory[64 << 10];
    stack_t own{memory, 0, sizeof memory};
    stack_t previous{};
    EXPECT(sigaltstack(&own, &previous) == 0);
    show();
    EXPECT(sigaltstack(&previous, nullptr) == 0);
    show();
}
