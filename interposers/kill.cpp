// Sending signals. A process that kills itself leaves its last stack here, and any other killer its own.
#include <algorithm>
#include <csignal>

#include "interposers/hook.h"
#include "shim/children.h"
#include "shim/faults/signals.h"
#include "shim/system/kernel.h"

namespace gputrace::interposers {
namespace {

// The event's object is the target in its upper half, and the signal in the lower.
template <class Real>
GPUTRACE_INLINE int send(shim::CallName& name, pid_t target, int signal, Real real) {
    // Signal 0 only asks whether the target exists.
    if (signal == 0) return real();
    Call call(name);
    if (!call) return real();
    const uint64_t object = uint64_t(uint32_t(target)) << 32 | uint32_t(signal);
    call.announce(object);
    shim::record_signal_to_child(call.thread(), target, signal, call.stack());
    const int result = call.forward(real);
    call.stamp();
    call.finish(object, from_errno(result));
    return result;
}

template <class Function>
GPUTRACE_INLINE int send_to_self(Hook<Function>& hook, int signal) {
    return send(hook, shim::kernel::pid(), signal, [&] {
        shim::before_raising(signal, false);
        return hook(signal);
    });
}

}  // namespace

// clang-format off
GPUTRACE_HOOK(processes, kill, (pid_t pid, int signal), send(hook, pid, signal, [&] { return hook(pid, signal); }))
GPUTRACE_HOOK(processes, killpg, (pid_t group, int signal), send(hook, -std::max(group, 0), signal, [&] { return hook(group, signal); }))
GPUTRACE_HOOK(processes, raise, (int signal), send_to_self(hook, signal))
// clang-format on

}  // namespace gputrace::interposers
