#include "shim/faults/signals.h"

#include <atomic>
#include <cstring>
#include <utility>

#include "shim/faults/crash.h"
#include "shim/faults/guarded.h"
#include "shim/faults/signal_stacks.h"
#include "shim/recorder.h"
#include "shim/system/blocked_signals.h"
#include "shim/system/next_symbol.h"

namespace gputrace::shim {
namespace {

using Handler = void (*)(int, siginfo_t*, void*);

constexpr int kSignals[] = {SIGSEGV, SIGBUS, SIGABRT, SIGFPE, SIGILL};
constexpr int kHasRestorer = 0x04000000;  // libc adds this flag to every action

// As the program set it.
struct Action {
    sighandler_t handler;
    int flags;
    uint64_t mask;
};

// Sequentially consistent, with a handler on another thread.
struct StoredAction {
    std::atomic<sighandler_t> handler;
    std::atomic<int> flags;
    std::atomic<uint64_t> mask;
    std::atomic<bool> is_taken_over;
    std::atomic<uint32_t> changes_begun;  // direct ones
    std::atomic<uint32_t> changes_ended;

    Action load() const { return {handler.load(), flags.load(), mask.load()}; }
};

constinit StoredAction actions[SIGSEGV + 1]{};
constinit std::atomic<bool> is_watching{};

// The outermost fault that this thread's handlers are busy with, unless they have been left by unwinding.
[[gnu::tls_model("initial-exec")]] constinit thread_local const Fault* being_handled = nullptr;

// The direct changes that this thread is inside. A handler can jump out of one, or fork during it.
[[gnu::tls_model("initial-exec")]] constinit thread_local uint8_t open_changes[SIGSEGV + 1]{};

int real_sigaction(int signal, const struct sigaction* action, struct sigaction* previous) {
    // relaxed: any thread finds the same address.
    static constinit std::atomic<decltype(&sigaction)> real{};
    if (real.load(std::memory_order_relaxed) == nullptr)
        real.store(reinterpret_cast<decltype(&sigaction)>(next_libc_symbol("sigaction")),
                   std::memory_order_relaxed);
    return real.load(std::memory_order_relaxed)(signal, action, previous);
}

void on_signal(int signal, siginfo_t* info, void* context);

// Not in the child of a vfork, which shares `actions` with its parent.
bool may_wrap() { return is_watching.load() && owns_trace_file(); }

void show(const Action& action, struct sigaction& shown) {
    shown.sa_handler = action.handler;
    shown.sa_flags = action.flags;
    std::memcpy(&shown.sa_mask, &action.mask, sizeof action.mask);
    if ((shown.sa_flags & kHasRestorer) == 0) shown.sa_restorer = nullptr;
}

// Remembers `action`, and makes it the one to give to the kernel. Returns the one that it displaced: of two
// threads that install handlers at once, one must be told of the other's, to chain to.
Action wrap(int signal, struct sigaction& action) {
    constexpr uint64_t kUnblockable = uint64_t{1} << (SIGKILL - 1) | uint64_t{1} << (SIGSTOP - 1);
    uint64_t mask = 0;
    std::memcpy(&mask, &action.sa_mask, sizeof mask);
    Action displaced{};
    displaced.mask = actions[signal].mask.exchange(mask & ~kUnblockable);
    displaced.flags = actions[signal].flags.exchange(action.sa_flags);
    displaced.handler = actions[signal].handler.exchange(action.sa_handler);
    if (action.sa_handler == SIG_DFL) {
        action.sa_flags = SA_ONSTACK | SA_RESTART;
        sigfillset(&action.sa_mask);
    }
    action.sa_flags = int(unsigned(action.sa_flags | SA_SIGINFO) & ~SA_RESETHAND);
    action.sa_sigaction = on_signal;
    return displaced;
}

// The signal comes again as this handler returns, with its first details and registers, so that the exit
// status and a core dump are what they would have been.
void die(int signal, siginfo_t* info, ucontext_t* context) {
    const struct sigaction fatal {};
    real_sigaction(signal, &fatal, nullptr);
    sigdelset(&context->uc_sigmask, signal);
    if (kernel::call(SYS_rt_tgsigqueueinfo, kernel::pid(), kernel::tid(), signal, info) != 0)
        kernel::call(SYS_tgkill, kernel::pid(), kernel::tid(), signal);
}

// What the kernel does for SA_RESETHAND.
void reset_handler(int signal) {
    struct sigaction action {};
    show(actions[signal].load(), action);
    action.sa_handler = SIG_DFL;
    exchange_action(signal, &action, nullptr);
}

void on_signal(int signal, siginfo_t* info, void* context) {
    if (info->si_code > 0) escape_if_guarded();
    const Fault* const outer = being_handled;
    const Fault fault(info, static_cast<ucontext_t*>(context), GPUTRACE_THIS_FRAME);
    // Of two threads that fault at once, only one gets a handler that is to run once.
    const bool is_once = (unsigned(actions[signal].flags.load()) & SA_RESETHAND) != 0;
    const sighandler_t handler =
        is_once && may_wrap() ? actions[signal].handler.exchange(SIG_DFL) : actions[signal].handler.load();
    if (handler == SIG_DFL) {
        record_crash(fault, outer, Fate::fatal);
        return die(signal, info, fault.context);
    }
    // A virtual machine comes this way all the time, so nothing is recorded unless the end is near. It is
    // for abort, which passes no hook on its way to killing the process once the handler has returned.
    if (signal == SIGABRT) record_crash(fault, outer, Fate::open);
    if (outer == nullptr || !outer->is_intact()) being_handled = &fault;
    if (is_once) reset_handler(signal);
    // The kernel passes all three to every handler.
    reinterpret_cast<Handler>(reinterpret_cast<void*>(handler))(signal, info, context);
    being_handled = outer;
}

// A handler that was installed past the hook has saved ours to chain to, which must go on meaning what it
// did. The program can save that handler and bring it back, so this lasts until ours is put back.
void notice_takeover(int signal) {
    const uint32_t ended = actions[signal].changes_ended.load();
    struct sigaction current {};
    real_sigaction(signal, nullptr, &current);
    // During a direct change, the kernel has the program's own handler for a moment.
    if (current.sa_handler != SIG_IGN && current.sa_handler != SIG_DFL &&
        actions[signal].changes_begun.load() == ended)
        actions[signal].is_taken_over.store(current.sa_sigaction != on_signal);
}

// Does what our handler would for a signal that this thread is about to raise, and leaves it to the kernel.
void step_aside(int signal, size_t room) {
    constexpr size_t kRoomToRecord = 1536;
    static constinit ucontext_t no_registers{};
    struct sigaction action {};
    if (real_sigaction(signal, nullptr, &action) != 0 || action.sa_sigaction != on_signal) return;
    if (room >= kRoomToRecord) {
        siginfo_t info{};
        info.si_signo = signal;
        info.si_code = SI_TKILL;
        info.si_pid = kernel::pid();
        record_crash(Fault(&info, &no_registers, GPUTRACE_THIS_FRAME), being_handled, Fate::fatal);
    }
    action = {};
    real_sigaction(signal, &action, nullptr);
}

int install(int signal, struct sigaction action, struct sigaction* previous) {
    Action before = actions[signal].load();
    // Whoever has our handler learned it by a system call of their own, and is putting it back.
    if (action.sa_handler != SIG_IGN && action.sa_sigaction != on_signal && may_wrap() &&
        !actions[signal].is_taken_over.load()) {
        // A handler that gives up restores the default, and has the signal sent again, perhaps to another
        // thread.
        if (const Fault* fault = being_handled;
            action.sa_handler == SIG_DFL && fault != nullptr && fault->is_intact() && fault->signal == signal)
            record_crash(*fault, nullptr, Fate::given_up);
        action.sa_flags |= kHasRestorer;
        before = wrap(signal, action);
    }
    const int result = real_sigaction(signal, &action, previous);
    if (result == 0 && previous != nullptr && previous->sa_sigaction == on_signal) show(before, *previous);
    return result;
}

}  // namespace

int exchange_action(int signal, const struct sigaction* action, struct sigaction* previous) {
    if (may_wrap()) notice_takeover(signal);
    if (action != nullptr) return install(signal, *action, previous);
    const int result = real_sigaction(signal, nullptr, previous);
    if (result == 0 && previous != nullptr && previous->sa_sigaction == on_signal)
        show(actions[signal].load(), *previous);
    return result;
}

void begin_direct_change(int signal) {
    const BlockedSignals blocked(BlockedSignals::kAllButFaults);  // or a handler could fork between these two
    ++actions[signal].changes_begun;
    ++open_changes[signal];
}

void end_direct_change(int signal) {
    const BlockedSignals blocked(BlockedSignals::kAllButFaults);  // likewise
    const int error = errno;
    struct sigaction action {};
    if (real_sigaction(signal, nullptr, &action) == 0) install(signal, action, nullptr);
    if (open_changes[signal] != 0) {
        --open_changes[signal];
        ++actions[signal].changes_ended;
    }
    errno = error;
}

void before_raising(int signal, bool unblocks_it) {
    // The kernel's frame for a signal, with every register that a processor may have, and ours below it.
    constexpr size_t kRoomForHandler = 16 << 10;
    if (!is_crash_signal(signal) || actions[signal].handler.load() != SIG_DFL || !may_wrap()) return;
    const size_t room = room_on_signal_stack();
    if (room >= kRoomForHandler) return;
    // A blocked signal comes only once the handler has left the stack.
    uint64_t blocked = 0;
    kernel::call(SYS_rt_sigprocmask, SIG_BLOCK, 0, &blocked, sizeof blocked);
    if (unblocks_it || (blocked >> (signal - 1) & 1) == 0) step_aside(signal, room);
}

void watch_signals() {
    // The JVM's libjsig only notes some actions, and we could not tell which.
    if (symbol_beside("sigaction", "JVM_begin_signal_setting") != nullptr) return;
    for (const int signal : kSignals) {
        struct sigaction action {};
        if (real_sigaction(signal, nullptr, &action) != 0 || action.sa_handler == SIG_IGN) continue;
        wrap(signal, action);
        real_sigaction(signal, &action, nullptr);
    }
    is_watching.store(true);
}

void stop_watching_signals() {
    if (!may_wrap()) return;
    is_watching.store(false);
    for (const int signal : kSignals) {
        struct sigaction action {};
        if (exchange_action(signal, nullptr, &action) == 0) real_sigaction(signal, &action, nullptr);
    }
}

void restart_signals_after_fork() {
    // Another thread's change never ends here. Nothing is written without need, as that copies a page.
    for (const int signal : kSignals) {
        const uint32_t ended = actions[signal].changes_begun.load() - open_changes[signal];
        if (ended != actions[signal].changes_ended.load()) actions[signal].changes_ended.store(ended);
    }
}

void note_jump_from_handler() {
    for (const int signal : kSignals) {
        while (open_changes[signal] != 0) end_direct_change(signal);
    }
    if (being_handled == nullptr) return;
    being_handled = nullptr;
    withdraw_open_crash();
}

void note_exit_from_handler(const arch::Frame* frame) {
    if (being_handled != nullptr) record_exit_during(*being_handled, frame);
}

}  // namespace gputrace::shim
