#include "interposers/python/stop_signals.h"

#include <atomic>

#include "interposers/python/interpreter.h"
#include "shim/file/clock.h"
#include "shim/file/trace_file.h"
#include "shim/recorder.h"

namespace gputrace::interposers::python {
namespace {

// Set once. Sequentially consistent, with the stand-in on another thread.
constinit std::atomic<sighandler_t> native_handler{};

constexpr bool is_stop_signal(int signal) {
    return signal == SIGHUP || signal == SIGINT || signal == SIGQUIT || signal == SIGUSR1 ||
           signal == SIGUSR2 || signal == SIGTERM;
}

void extend(format::SignalBurst& burst) {
    const uint64_t now = shim::monotonic_ns();
    // relaxed: of two threads that come at once, either's time will do.
    const uint64_t last = std::atomic_ref(burst.last_ns).exchange(now, std::memory_order_relaxed);
    if (last == 0 || now > last + burst.kLongestGapNs) shim::commit(burst.first_ns, now);
}

void stand_in(int signal) {
    if (is_stop_signal(signal) && shim::owns_trace_file()) extend(shim::file_header().python_signals[signal]);
    native_handler.load()(signal);
}

}  // namespace

void learn_native_handler(int signal, const struct sigaction& action, bool is_from_python) {
    if (shim::settings.skips(shim::Part::signals) || (action.sa_flags & SA_SIGINFO) != 0 ||
        !api.module.contains(reinterpret_cast<uintptr_t>(action.sa_handler)))
        return;
    sighandler_t unknown = nullptr;
    if (is_from_python || (signal == SIGINT && api.Py_IsInitialized() == 0))
        native_handler.compare_exchange_strong(unknown, action.sa_handler);
}

sighandler_t handler_to_install(int signal, sighandler_t handler) {
    return is_stop_signal(signal) && handler != SIG_DFL && handler == native_handler.load() ? stand_in
                                                                                            : handler;
}

sighandler_t handler_to_show(sighandler_t installed) {
    return installed == stand_in ? native_handler.load() : installed;
}

}  // namespace gputrace::interposers::python
