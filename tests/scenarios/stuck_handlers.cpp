// Faults whose handlers neither mend them nor end the process, and some that only look so.
#include <malloc.h>

#include <csignal>
#include <cstring>

#include "tests/scenarios/stall_parts.h"

static int* volatile record;
static volatile int batch_size;
static char* volatile block;

NAMED static void write_record() { *record = 1; }
NAMED static void average_loss() { batch_size = int(getpid()) / batch_size; }
NAMED static void await_debugger(int /*signal*/) { sleep_for_ever(); }
NAMED static void log_crash(int /*signal*/) { const std::lock_guard lock(state_lock); }

NAMED static void allocate_for_backtrace(int /*signal*/) { block = static_cast<char*>(std::malloc(5000)); }

// libc aborts with the heap locked.
NAMED static void overrun_and_free() {
    block = static_cast<char*>(std::malloc(5000));
    const size_t size = malloc_usable_size(block);
    std::memset(block + size, 0, 8);
    std::free(block);
}

SCENARIO(handler_sleeps) {
    std::signal(SIGSEGV, await_debugger);
    std::thread(write_record).join();
}

SCENARIO(handler_wants_a_held_lock) {
    be_a_job();
    std::signal(SIGFPE, log_crash);
    const std::lock_guard lock(state_lock);
    average_loss();
}

SCENARIO(handler_allocates) {
    be_a_job();
    std::signal(SIGABRT, allocate_for_backtrace);
    overrun_and_free();
}

SCENARIO(handler_faults_too) {
    be_a_job();
    std::signal(SIGSEGV, await_debugger);
    std::signal(SIGFPE, [](int) { write_record(); });
    average_loss();
}

SCENARIO(handler_returns) {
    std::signal(SIGSEGV, [](int) {});
    std::thread(write_record).join();
}

SCENARIO(worker_s_handler_sleeps) {
    std::signal(SIGSEGV, await_debugger);
    status_of(in_child(write_record));
}

SCENARIO(watchdog_aborts_a_deadlock) {
    std::signal(SIGABRT, await_debugger);
    std::thread watchdog([] {
        usleep(100'000);
        std::abort();
    });
    state_lock.lock();
    log_crash(0);
}

SCENARIO(handler_is_only_slow) {
    be_a_job();
    std::signal(SIGSEGV, [](int number) {
        usleep(2'000'000);
        std::signal(number, SIG_DFL);
        std::raise(number);
    });
    write_record();
}

// As a garbage collector stops its threads.
SCENARIO(parks_at_a_protected_page) {
    record = static_cast<int*>(mmap(nullptr, 4096, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
    std::signal(SIGSEGV, await_debugger);
    std::thread(write_record).join();
}

SCENARIO(pauses_in_another_handler) {
    be_a_job();
    std::signal(SIGUSR1, await_debugger);
    std::raise(SIGUSR1);
}
