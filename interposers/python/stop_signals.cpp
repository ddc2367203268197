#include "interposers/python/stop_signals.h"

#include <atomic>

#include "interposers/python/interpreter.h"
#include "shim/file/clock.h"
#include "shim/file/trace_file.h"
#include "shim/recorder.h"
#include "shim/system/kernel.h"

namespace gputrace::interposers::python {
namespace {

// Set once. Sequentially consistent, with the stand-in on another thread.
constinit std::atomic<sighandler_t> native_handler{};

constexpr bool is_stop_signal(int signal) {
    return signal == SIGHUP || signal == SIGINT || signal == SIGQUIT || signal == SIGUSR1 ||
           signal == SIGUSR2 || signal == SIGTERM;
}

void stand_in(int signal) {
    // Not in the child of a vfork, which shares its parent's file.
    if (is_stop_signal(signal) && shim::is_recording() && shim::kernel::pid() == shim::file_header().pid)
        shim::commit(shim::file_header().python_signals[signal], shim::now());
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
