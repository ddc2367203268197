// Programs that do unusual things in and around signal handlers, and in sandboxes.
#include <alloca.h>
#include <dlfcn.h>
#include <fcntl.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/inotify.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/time.h>

#include <atomic>
#include <csetjmp>
#include <csignal>
#include <cstring>
#include <filesystem>
#include <set>
#include <thread>

#include "tests/scenarios/scenario.h"

using Action = struct sigaction;

static void handle(int number, void (*handler)(int), int flags = 0) {
    Action action{};
    action.sa_handler = handler;
    action.sa_flags = flags;
    EXPECT(sigaction(number, &action, nullptr) == 0);
}

static void alarm_in(long microseconds) {
    const itimerval once{{}, {0, microseconds}};
    setitimer(ITIMER_REAL, &once, nullptr);
}

static char* map_pages(size_t bytes, int protection) {
    return static_cast<char*>(mmap(nullptr, bytes, protection, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
}

static stack_t signal_stack;

static void use_signal_stack(size_t bytes) {
    char* memory = map_pages(4096 + bytes, PROT_READ | PROT_WRITE);
    signal_stack = {memory + 4096, 0, bytes};
    EXPECT(mprotect(memory, 4096, PROT_NONE) == 0 && sigaltstack(&signal_stack, nullptr) == 0);
}

static size_t room_on_signal_stack() {
    return static_cast<char*>(__builtin_frame_address(0)) - static_cast<char*>(signal_stack.ss_sp);
}

// Too little is left for another signal's frame.
SCENARIO(aborts_on_a_small_stack) {
    // Binding it lazily would take much stack.
    static void (*volatile const bound_abort)() = abort;
    use_signal_stack(32 << 10);
    const auto use_most_and_abort = [](int) {
        char* volatile used = static_cast<char*>(alloca(room_on_signal_stack() - 2560));
        *used = 0;
        bound_abort();
    };
    handle(SIGSEGV, use_most_and_abort, SA_ONSTACK);
    *static_cast<volatile char*>(map_pages(4096, PROT_NONE)) = 1;
}

SCENARIO(watchdog_aborts_on_a_small_stack) {
    use_signal_stack(15 << 10);
    handle(
        SIGALRM, [](int) { abort(); }, SA_ONSTACK);
    raise(SIGALRM);
}

// The signal is blocked inside its own handler, and is still pending at the exit.
SCENARIO(raises_again_and_exits) {
    use_signal_stack(number_argument() << 10);
    const auto give_up = [](int number) {
        signal(number, SIG_DFL);
        raise(number);
        _exit(70);
    };
    handle(SIGSEGV, give_up, SA_ONSTACK);
    *static_cast<volatile char*>(map_pages(4096, PROT_NONE)) = 1;
}

SCENARIO(crashes_after_racing_to_set_a_handler) {
    {
        const std::jthread asker([](const std::stop_token& stop) {
            for (Action action{}; !stop.stop_requested();) sigaction(SIGSEGV, nullptr, &action);
        });
        for (int i = 0; i < 20'000; ++i) signal(SIGSEGV, [](int) {});
    }
    signal(SIGSEGV, SIG_DFL);
    *static_cast<volatile char*>(map_pages(4096, PROT_NONE)) = 1;
}

static std::atomic<int> rounds;

SCENARIO(timer_during_a_survived_abort) {
    use_signal_stack(64 << 10);
    handle(SIGABRT, [](int) {});
    const auto tick = [](int) {
        EXPECT(room_on_signal_stack() < signal_stack.ss_size);
        if (++rounds < 30) alarm_in(500);
    };
    handle(SIGALRM, tick, SA_ONSTACK);
    for (alarm_in(500); rounds < 30;) raise(SIGABRT);
}

// The second handler is installed past the hooks, as a library with RTLD_DEEPBIND does it.
SCENARIO(restores_a_hidden_handler) {
    static char* const page = map_pages(4096, PROT_NONE);
    static Action first;
    Action action{};
    action.sa_flags = SA_SIGINFO;
    action.sa_sigaction = [](int, siginfo_t*, void*) { mprotect(page, 4096, PROT_READ | PROT_WRITE); };
    sigaction(SIGSEGV, &action, nullptr);
    action.sa_sigaction = [](int number, siginfo_t* info, void* context) {
        EXPECT(++rounds == 1);
        first.sa_sigaction(number, info, context);
    };
    void* libc = dlopen("libc.so.6", RTLD_NOW);
    reinterpret_cast<decltype(&sigaction)>(dlsym(libc, "sigaction"))(SIGSEGV, &action, &first);

    sigaction(SIGSEGV, nullptr, &action);
    signal(SIGSEGV, SIG_DFL);
    sigaction(SIGSEGV, &action, nullptr);
    *static_cast<volatile char*>(page) = 1;
}

SCENARIO(hides_a_handler_after_forking_during_a_change) {
    const std::jthread setter([](const std::stop_token& stop) {
        while (!stop.stop_requested()) signal(SIGSEGV, SIG_DFL);
    });
    for (int i = 0; i < 40; ++i) EXPECT(status_of(in_child(restores_a_hidden_handler)) == 0);
}

// sigset unblocks the signal as its last step.
SCENARIO(hides_a_handler_after_jumping_out_of_a_change) {
    static sigjmp_buf outside;
    const auto set = reinterpret_cast<decltype(&signal)>(dlsym(RTLD_DEFAULT, "sigset"));
    set(SIGSEGV, SIG_HOLD);
    raise(SIGSEGV);
    if (sigsetjmp(outside, 0) == 0) set(SIGSEGV, [](int) { siglongjmp(outside, 1); }), _exit(1);
    set(SIGSEGV, SIG_DFL);
    restores_a_hidden_handler();
}

// The recorder faults as it reads libc's last words. The argument has a bit for each way to send the signal.
SCENARIO(survives_an_abort_with_faults_pending) {
    static siginfo_t received[2];
    Action action{};
    action.sa_flags = SA_SIGINFO;
    action.sa_sigaction = [](int, siginfo_t* info, void*) { received[rounds++ % 2] = *info; };
    sigaction(SIGSEGV, &action, nullptr);
    handle(SIGABRT, [](int) {});
    sigset_t fault{};
    sigaddset(&fault, SIGSEGV);
    pthread_sigmask(SIG_BLOCK, &fault, nullptr);
    const int for_thread = number_argument() & 1;
    const int for_process = number_argument() >> 1;
    if (for_thread != 0) pthread_sigqueue(pthread_self(), SIGSEGV, {.sival_int = 7});
    if (for_process != 0) kill(getpid(), SIGSEGV);
    *static_cast<char**>(dlsym(RTLD_DEFAULT, "__abort_msg")) = map_pages(4096, PROT_NONE);
    raise(SIGABRT);

    EXPECT(rounds == 0);
    std::thread([&] { pthread_sigmask(SIG_UNBLOCK, &fault, nullptr); }).join();
    EXPECT(rounds == for_process && (for_process == 0 || received[0].si_code == SI_USER));
    pthread_sigmask(SIG_UNBLOCK, &fault, nullptr);
    EXPECT(rounds == for_process + for_thread && received[for_process].si_value.sival_int == 7 * for_thread);
}

SCENARIO(threads_swap_handlers) {
    Action held[3]{};
    held[0].sa_handler = [](int) { _exit(10); };
    held[1].sa_handler = [](int) { _exit(11); };
    held[2].sa_handler = [](int) { _exit(12); };
    const auto swap = [](Action* own) {
        for (int i = 0; i < 50'000; ++i) {
            const Action given = *own;
            sigaction(SIGSEGV, &given, own);
        }
    };
    sigaction(SIGSEGV, &held[0], nullptr);
    std::thread other(swap, &held[1]);
    swap(&held[2]);
    other.join();
    sigaction(SIGSEGV, nullptr, &held[0]);
    EXPECT((std::set{held[0].sa_handler, held[1].sa_handler, held[2].sa_handler}.size() == 3));
}

static void resize_a_sampled_block() {
    void* volatile block = std::malloc(1 << 20);
    std::free(std::realloc(block, 2 << 20));
}

SCENARIO(vfork_in_a_handler_during_fork) {
    std::thread([] {
        sigset_t timer{};
        sigaddset(&timer, SIGALRM);
        pthread_sigmask(SIG_BLOCK, &timer, nullptr);
        for (++rounds;;) resize_a_sampled_block();
    }).detach();
    while (rounds == 0) usleep(100);
    const auto run_a_program = [](int) {
        const pid_t child = vfork();  // NOLINT(clang-analyzer-security.insecureAPI.vfork)
        if (child == 0) _exit(execl("/bin/true", "true", nullptr));
        EXPECT(status_of(child) == 0);
        if (++rounds < 100) alarm_in(2000);
    };
    handle(SIGALRM, run_a_program, SA_RESTART);
    for (alarm_in(2000); rounds < 100;) EXPECT(status_of(in_child([] {})) == 0);
}

static void signal_when_the_trace_has(uint32_t event, pid_t receiver) {
    const int watcher = inotify_init();
    for (const auto& run : std::filesystem::directory_iterator(std::getenv("GPUTRACE_DIR")))
        inotify_add_watch(watcher, run.path().c_str(), event);
    fcntl(watcher, F_SETOWN, receiver);
    fcntl(watcher, F_SETFL, O_ASYNC);
}

// The signal comes as the recorder opens its file to grow it. The child goes on only once the parent is done.
SCENARIO(fork_in_a_handler_as_the_trace_grows) {
    static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
    static std::atomic<pid_t> child = -1;
    static int go[2];
    const auto lock = [] { pthread_mutex_lock(&mutex), pthread_mutex_unlock(&mutex); };
    lock();
    EXPECT(pipe(go) == 0);
    handle(SIGIO, [](int) {
        char byte = 0;
        if (child == -1 && (child = fork()) == 0) EXPECT(read(go[0], &byte, 1) == 1);
    });
    signal_when_the_trace_has(IN_OPEN, getpid());
    for (int i = 1; i < 1000 && child != 0; ++i) lock();
    if (child == 0) _exit(0);
    EXPECT(child > 0 && write(go[1], "", 1) == 1 && status_of(child) == 0);
}

SCENARIO(fork_in_a_handler_during_realloc) {
    static std::atomic<bool> is_child;
    handle(SIGALRM, [](int) {
        const pid_t child = fork();
        if ((is_child = child == 0)) return;
        EXPECT(status_of(child) == 0);
        if (++rounds < 40) alarm_in(1000);
    });
    for (alarm_in(1000); rounds < 40 && !is_child;) resize_a_sampled_block();
    if (is_child) _exit(0);
}

// `by_hook` is whether the recorder sees it being installed.
static void forbid(uint32_t system_call, uint32_t action = SECCOMP_RET_KILL, bool by_hook = true) {
    sock_filter rules[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, system_call, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, action),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };
    const sock_fprog filter{std::size(rules), rules};
    EXPECT(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0 &&
           (by_hook ? prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter)
                    : syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, 0, &filter)) == 0);
}

SCENARIO(locks_in_a_sandbox) {
    forbid(SYS_openat);
    Mutex mutex;
    for (int i = 0; i < 1000; ++i) EXPECT(mutex.lock() == 0 && mutex.unlock() == 0);
}

SCENARIO(maps_memory) { map_pages(1 << 20, PROT_READ); }

// As under systemd's SystemCallFilter=~@memlock.
SCENARIO(starts_where_memory_may_not_be_locked) {
    forbid(SYS_munlock, SECCOMP_RET_KILL_PROCESS, false);
    EXPECT(execl("/proc/self/exe", "handlers", "maps_memory", nullptr) == 0);
}

SCENARIO(answers_system_calls_in_a_handler) {
    Action action{};
    action.sa_flags = SA_SIGINFO;
    action.sa_sigaction = [](int, siginfo_t*, void* context) {
        static_cast<ucontext_t*>(context)->uc_mcontext.gregs[REG_RAX] = -EACCES;
    };
    sigaction(SIGSYS, &action, nullptr);
    forbid(SYS_openat, SECCOMP_RET_TRAP, false);
    static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
    for (int i = 0; i < 5000; ++i) pthread_mutex_lock(&mutex), pthread_mutex_unlock(&mutex);
}

// The signal comes as a new child makes its file.
SCENARIO(fork_in_a_handler_as_a_child_starts) {
    static const pid_t first = getpid();
    static std::atomic<pid_t> grandchild = -1;
    static int go[2];
    EXPECT(setpgid(0, 0) == 0 || getpgrp() == first);
    EXPECT(pipe(go) == 0 && status_of(in_child([] {})) == 0);
    const auto fork_once = [](int) {
        char byte = 0;
        if (getpid() != first && grandchild.exchange(0) == -1 && (grandchild = fork()) == 0)
            EXPECT(read(go[0], &byte, 1) == 1);
    };
    handle(SIGIO, fork_once, SA_RESTART);
    signal_when_the_trace_has(IN_CREATE, -first);
    const pid_t child = in_child([] {
        if (getppid() == first) EXPECT(write(go[1], "", 1) == 1 && wait(nullptr) > 0);
    });
    EXPECT(status_of(child) == 0);
}

SCENARIO(refused_in_a_sandbox) {
    resize_a_sampled_block();
    forbid(SYS_madvise);
    void* volatile block = std::malloc(size_t{1} << 60);
    EXPECT(block == nullptr);
}

SCENARIO(allocates_in_a_strict_sandbox) {
    // It is refused where a container has a filter already.
    if (prctl(PR_SET_SECCOMP, SECCOMP_MODE_STRICT) != 0) return;
    for (int i = 0; i < 20'000; ++i) {
        void* volatile block = std::malloc(64);
        std::free(block);
    }
    syscall(SYS_exit, 0);
}

SCENARIO(locks_without_the_cycle_counter) {
    static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
    EXPECT(prctl(PR_SET_TSC, PR_TSC_SIGSEGV) == 0);
    EXPECT(pthread_mutex_lock(&mutex) == 0 && pthread_mutex_unlock(&mutex) == 0);
    for (int i = 0; i < 20'000; ++i) {
        void* volatile block = std::malloc(64);
        std::free(block);
    }
}
