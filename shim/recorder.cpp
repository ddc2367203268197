#include "shim/recorder.h"

#include <pthread.h>
#include <unistd.h>

#include <csignal>
#include <cstdlib>
#include <utility>

#include "shim/children.h"
#include "shim/collectives.h"
#include "shim/devices.h"
#include "shim/exceptions.h"
#include "shim/failed_calls.h"
#include "shim/faults.h"
#include "shim/file/clock.h"
#include "shim/file/identity.h"
#include "shim/file/mapped_table.h"
#include "shim/file/run_folder.h"
#include "shim/kept_exceptions.h"
#include "shim/ledger.h"
#include "shim/libraries.h"
#include "shim/locks/contention.h"
#include "shim/locks/known_locks.h"
#include "shim/locks/lock_order.h"
#include "shim/monitor.h"
#include "shim/places.h"
#include "shim/settings.h"
#include "shim/system/blocked_signals.h"
#include "shim/system/complaint.h"
#include "shim/system/kernel.h"
#include "shim/system/loader.h"
#include "shim/system/next_symbol.h"
#include "shim/thread_life.h"
#include "shim/wakers.h"

// What pthread_atfork calls. That one is in libpthread on some systems, and in no shared library on others.
extern "C" int __register_atfork(void (*)(), void (*)(), void (*)(),
                                 void*);  // NOLINT(bugprone-reserved-identifier)

namespace gputrace::shim {

constinit Gate gate{};

namespace {

enum class Phase { unstarted, starting, recording, off };

// Sequentially consistent: it publishes all that starting sets up.
constinit std::atomic<Phase> phase{};
constinit std::atomic<uint64_t> early_calls{};
int32_t first_pid;

// What keeps a thread on the slow path, where current_thread is null.
struct Detour {
    Thread* parked;     // its state, during a fork
    bool is_forking;    // between the fork handlers
    bool is_attaching;  // or has failed to
};
[[gnu::tls_model("initial-exec")]] constinit thread_local Detour detour{};

bool create_file() {
    const int error = create_trace_file();
    if (error != 0) report_incomplete_run(error, "the program runs on, and this process is not traced");
    return error == 0;
}

void open_gate() {
    describe_process(file_header());
    commit(file_header().magic, format::kFileMagic);
    // release: pairs with is_recording.
    gate.parts.store(~settings.skipped, std::memory_order_release);
    phase.store(Phase::recording);
}

// Allocators with their own operator delete do not pass it through `free`.
bool frees_are_unseen() {
    return is_defined_ahead("free") || symbol_beside("free", "_ZdlPv") != nullptr ||
           symbol_beside("free", "malloc_usable_size") == nullptr;
}

// Can run inside another library's constructor, or inside malloc: makes system calls and nothing else.
void start() {
    if (environ == nullptr || phase.load() != Phase::unstarted) return;
    // Or a handler could fork, and both processes would go on making one file.
    const BlockedSignals blocked(BlockedSignals::kAllButFaults);
    Phase expected = Phase::unstarted;
    if (!phase.compare_exchange_strong(expected, Phase::starting)) return;
    first_pid = kernel::pid();
    remember_stderr();
    const RunRole role = enter_run(environ);
    read_settings(environ, role == RunRole::root);
    choose_clock();
    if (role == RunRole::untraced || !create_file()) return phase.store(Phase::off);
    format::FileHeader& header = file_header();
    start_clock(header);
    describe_program(header, environ);
    header.frees_unseen = frees_are_unseen() ? 1 : 0;
    locate_loader();
    prepare_threads();
    // Before Linux 4.14 this fails, and only forks that run the handlers are noticed.
    constexpr int kWipeOnFork = 18;
    kernel::call(SYS_madvise, &gate, sizeof gate, kWipeOnFork);
    open_gate();
    count_loss(format::Loss::early_calls, early_calls.exchange(0));
}

void describe_fork(format::FileHeader& header, const format::FileHeader& parent, const Thread* thread) {
    inherit_program(header, parent);
    header.forked_from = parent.image;
    if (thread == nullptr) return;
    header.forking_thread = thread->serial;
    header.forking_tid = thread->tid;
    for (uint32_t i = 0; i < thread->wait_count; ++i) {
        if (thread->waits[i].kind == format::WaitKind::fork) header.fork_stack = thread->waits[i].stack;
    }
}

void restart_in_child() {
    restart_symbol_search_after_fork();
    if (phase.load() != Phase::recording) return;
    const BlockedSignals blocked(BlockedSignals::kAllButFaults);  // as in start
    Phase expected = Phase::recording;
    if (!phase.compare_exchange_strong(expected, Phase::starting)) return;
    gate.parts.store(0);
    Thread* thread = detour.is_forking ? detour.parked : current_thread;
    const bool was_interrupted = detour.is_attaching || (thread != nullptr && thread->busy != nullptr);
    detour = {};
    const format::FileHeader parent = file_header();
    detach_trace_file();
    // If a signal handler forked in the middle of the recorder's code, that code will resume, and its
    // tables must not change under it.
    if (was_interrupted || !create_file()) return phase.store(Phase::off);
    format::FileHeader& header = file_header();
    start_clock(header);
    describe_fork(header, parent, thread);
    ++fork_generation;
    restart_tables(header);
    restart_known_locks_after_fork();
    restart_lock_order_after_fork();
    restart_contention_after_fork();
    restart_ledger_after_fork();
    restart_children_after_fork();
    restart_devices_after_fork();
    restart_failed_calls_after_fork();
    restart_faults_after_fork();
    restart_collectives_after_fork();
    restart_wakers_after_fork();
    restart_places_after_fork();
    restart_exceptions_after_fork();
    restart_kept_exceptions_after_fork();
    restart_monitor_after_fork();
    current_thread = restart_threads_after_fork(thread);
    open_gate();
}

void before_fork() {
    if (detour.is_forking) return;
    prepare_stacks_for_fork();
    detour.parked = current_thread;
    detour.is_forking = true;
    // Pairs with a signal handler on this thread, which must find its state in one place or the other.
    std::atomic_signal_fence(std::memory_order_seq_cst);
    current_thread = nullptr;
}

void after_fork_in_parent() {
    if (!detour.is_forking) return;
    current_thread = detour.parked;
    // As in before_fork.
    std::atomic_signal_fence(std::memory_order_seq_cst);
    detour.is_forking = false;
}

void after_fork_in_child() {
    if (detour.is_forking) restart_in_child();
}

// A signal handler that interrupted the recorder may have left by longjmp. A call from no deeper in the
// same stack proves that.
bool was_abandoned(const Thread& thread, const arch::Frame* frame) {
    if (frame < thread.busy || !thread.stacks.covers(reinterpret_cast<uintptr_t>(frame))) return false;
    stack_t alternate{};
    kernel::call(SYS_sigaltstack, 0, &alternate);
    return (alternate.ss_flags & SS_ONSTACK) == 0 &&
           thread.stacks.covers(reinterpret_cast<uintptr_t>(thread.busy));
}

void attach(Thread*& slot, ThreadLife* life) {
    detour.is_attaching = true;
    // Both pair with a signal handler on this thread, which must not attach a second time.
    std::atomic_signal_fence(std::memory_order_seq_cst);
    slot = attach_thread(life);
    std::atomic_signal_fence(std::memory_order_seq_cst);
    detour.is_attaching = slot == nullptr;
}

void note_exit(int status, void*) {
    // First, since how long before the end a site stopped growing decides whether it leaks.
    set_image_state(format::ImageState::exited, status);
    list_libraries();
    // Another thread may have crashed on something that the exit handlers destroyed.
    before_exit(nullptr, 0, false);
}

[[gnu::constructor]] void on_load() {
    is_constructed.store(true, std::memory_order_relaxed);
    start();
    export_run();
    if (phase.load() == Phase::off) return;
    // These two can allocate, so start() leaves them until now. Being registered before libc's own exit
    // handler, ours runs after all destructors: a hang in one of those is still a hang.
    __register_atfork(before_fork, after_fork_in_parent, after_fork_in_child, nullptr);
    on_exit(note_exit, nullptr);
    list_libraries();
    start_watching_faults();
}

}  // namespace

Thread* enter_recorder_slowly(const arch::Frame* frame) {
    if (phase.load() == Phase::unstarted) start();
    // Another pid alone proves nothing: the child of a vfork has one too.
    if (!gate.is_open() || (detour.is_forking && !is_vfork_child)) notice_fork();
    if (const Phase current = phase.load(); current != Phase::recording) {
        if (current != Phase::off) early_calls.fetch_add(1, std::memory_order_relaxed);
        return nullptr;
    }
    Thread*& slot = detour.is_forking ? detour.parked : current_thread;
    if (slot == nullptr && !detour.is_attaching) attach(slot, nullptr);
    Thread* thread = slot;
    if (thread == nullptr) {
        count_loss(format::Loss::untracked_calls);
        return nullptr;
    }
    if (thread->busy != nullptr) {
        if (!was_abandoned(*thread, frame)) {
            count_loss(format::Loss::nested_calls);
            return nullptr;
        }
        // Releases have gone unrecorded since then.
        thread->busy = frame;
        thread->stacks.forget_memos();
        thread->holds.drop_if([](const format::LockUse&) {
            count_loss(format::Loss::holds);
            return true;
        });
    }
    thread->busy = frame;
    // As in enter_recorder.
    std::atomic_signal_fence(std::memory_order_seq_cst);
    return thread;
}

Thread* enter_recorder_slowly(const arch::Frame* frame, Part part) {
    if (settings.skips(part)) return nullptr;
    Thread* thread = enter_recorder_slowly(frame);
    // The settings may only just have been read.
    if (thread == nullptr || !settings.skips(part)) return thread;
    leave_recorder(*thread);
    return nullptr;
}

bool owns_trace_file() { return is_recording() && kernel::pid() == file_header().pid; }

void notice_fork() {
    if (phase.load() == Phase::recording && (!gate.is_open() || kernel::pid() != file_header().pid)) {
        restart_in_child();
    }
}

void begin_created_thread(ThreadLife& life) {
    if (current_thread == nullptr) {
        attach(current_thread, &life);
    } else {
        // A signal handler or another tool's start routine got here first, and made a record of its own.
        // A join will mostly find that one, so this must not wait for it; but it may have found this one
        // already.
        life.keep();
        life.reach(ThreadLife::kEnded | ThreadLife::kJoinedOrDetached, now());
    }
}

bool start_recording() {
    if (phase.load() == Phase::unstarted) start();
    return phase.load() == Phase::recording;
}

bool is_forked_child() { return first_pid != 0 && kernel::pid() != first_pid; }

void stop_recording(format::Loss reason) {
    if (!owns_trace_file()) return;
    count_loss(reason);
    phase.store(Phase::off);
    gate.parts.store(0);
}

void set_image_state(format::ImageState state, int exit_code) {
    if (!owns_trace_file()) return;
    renew_anchor();
    file_header().ended = now();
    file_header().exit_code = exit_code & 0xff;
    commit(file_header().state, state);
}

}  // namespace gputrace::shim
