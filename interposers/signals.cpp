// Shows the program its own signal handlers and signal stack, where the kernel has the recorder's.
#include "shim/faults/signals.h"

#include <csignal>
#include <cstdlib>
#include <type_traits>

#include "interposers/hook.h"
#include "interposers/python/frames.h"
#include "interposers/python/stop_signals.h"
#include "shim/faults/last_words.h"
#include "shim/faults/signal_stacks.h"
#include "shim/file/identity.h"
#include "shim/host/quiet_call.h"

namespace gputrace::interposers {
namespace {

// The kernel shows which signals a process catches, but not whether the program or its interpreter asked.
// Only signal.signal counts: siginterrupt and faulthandler leave the program's handler in effect.
GPUTRACE_INLINE void note_python_handler(int signal, const struct sigaction& action) {
    // relaxed: it is only compared.
    if (size_t(signal) >= std::extent_v<decltype(format::FileHeader::python_handlers)> ||
        shim::add_interpreted_frames.load(std::memory_order_relaxed) == nullptr)
        return;
    const auto* frame = GPUTRACE_THIS_FRAME;
    const shim::QuietCall call(frame);
    if (!call || !python::may_run_handlers(call.thread())) return;
    const format::StackId stack = shim::capture_stack(call.thread(), frame);
    const bool is_from_python = python::role_at(stack) == python::Role::sets_handler;
    python::learn_native_handler(signal, action, is_from_python);
    if (!is_from_python) return;
    const bool is_handled = action.sa_handler != SIG_DFL && action.sa_handler != SIG_IGN;
    shim::set_python_handler(shim::file_header(), signal, is_handled ? stack : format::StackId::none);
}

template <class Function>
GPUTRACE_INLINE int set_action(Hook<Function>& hook, int signal, const struct sigaction* action,
                               struct sigaction* previous) {
    if (shim::is_crash_signal(signal)) return shim::exchange_action(signal, action, previous);
    struct sigaction installed {};
    if (action != nullptr) {
        note_python_handler(signal, *action);
        installed = *action;
        installed.sa_handler = python::handler_to_install(signal, action->sa_handler);
    }
    const int result = hook(signal, action != nullptr ? &installed : nullptr, previous);
    if (result == 0 && previous != nullptr)
        previous->sa_handler = python::handler_to_show(previous->sa_handler);
    return result;
}

// libc's older calls reach the kernel past the sigaction hook, each with flags of its own choosing. So the
// real one runs, and what it has set is then set again.
template <class Function>
sighandler_t set_handler(Hook<Function>& hook, int signal, sighandler_t handler) {
    if (!shim::is_crash_signal(signal))
        return python::handler_to_show(hook(signal, python::handler_to_install(signal, handler)));
    struct sigaction action {};
    shim::exchange_action(signal, nullptr, &action);
    const sighandler_t previous = action.sa_handler;
    shim::begin_direct_change(signal);
    const sighandler_t result = hook(signal, handler);
    shim::end_direct_change(signal);
    return result == SIG_ERR || result == SIG_HOLD ? result : previous;
}

template <class Function>
int set_stack(Hook<Function>& hook, const stack_t* given, stack_t* previous) {
    const int result = hook(given, previous);
    if (result == 0) shim::after_sigaltstack(given, previous);
    return result;
}

template <class Function>
GPUTRACE_INLINE void abort_process(Hook<Function>& hook) {
    shim::abort_caller = address_of(__builtin_return_address(0));
    shim::before_raising(SIGABRT, true);
    hook();
}

}  // namespace

#define GPUTRACE_HOOK_SIGNAL(name)                                                           \
    GPUTRACE_HOOK_AS(signals, sighandler_t, name, #name, (int number, sighandler_t handler), \
                     set_handler(hook, number, handler))

// clang-format off
GPUTRACE_HOOK_AS(signals, int, sigaction, "sigaction", (int number, const struct sigaction* action, struct sigaction* previous),
                 set_action(hook, number, action, previous))
GPUTRACE_HOOK_SIGNAL(signal)
GPUTRACE_HOOK_SIGNAL(bsd_signal)
GPUTRACE_HOOK_SIGNAL(sysv_signal)
GPUTRACE_HOOK_SIGNAL(__sysv_signal)
GPUTRACE_HOOK_SIGNAL(sigset)
GPUTRACE_HOOK(signals, sigaltstack, (const stack_t* given, stack_t* previous), set_stack(hook, given, previous))
GPUTRACE_HOOK(signals, abort, (), abort_process(hook))
// clang-format on

}  // namespace gputrace::interposers
