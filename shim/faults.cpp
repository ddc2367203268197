#include "shim/faults.h"

#include "shim/faults/crash.h"
#include "shim/faults/limits.h"
#include "shim/faults/refusals.h"
#include "shim/faults/shm_files.h"
#include "shim/faults/signal_stacks.h"
#include "shim/faults/signals.h"
#include "shim/faults/throws.h"
#include "shim/host/descriptors.h"
#include "shim/host/heap.h"
#include "shim/recorder.h"
#include "shim/settings.h"
#include "shim/system/next_symbol.h"

// NOLINTNEXTLINE(bugprone-reserved-identifier): what the destructor of a thread_local is registered with
extern "C" int __cxa_thread_atexit_impl(void (*)(void*), void*, void*);

namespace gputrace::shim {

void start_watching_faults() {
    note_start_of_program();
    const bool is_main = kernel::tid() == kernel::pid();
    // Returning from main passes no hook. A thread's destructors run ahead of all exit handlers.
    if (is_main) {
        __cxa_thread_atexit_impl([](void*) { before_exit(nullptr, 0, true); }, nullptr, &settings);
    }
    if (settings.skips(Part::signals)) return;
    watch_signals();
    watch_throws(first_library_symbol(kExceptionAllocator, is_forked_child()));
    if (is_main) give_signal_stack(0);
}

void restart_faults_after_fork() {
    is_vfork_child = false;
    restart_signals_after_fork();
    restart_crash_after_fork();
    restart_refusals_after_fork();
    restart_limits_after_fork();
    restart_shm_files_after_fork();
    restart_heap_after_fork();
    restart_descriptors_after_fork();
}

void before_exit(const arch::Frame* frame, int status, bool runs_handlers) {
    if (!owns_trace_file()) return;
    if (status != 0) note_exit_from_handler(frame);
    yield_to_crash();
    settle_descriptors();
    if (runs_handlers) note_exit_handlers(frame);
}

bool may_be_vfork_child() {
    return is_vfork_child ||
           (is_vfork_wrapped.load(std::memory_order_relaxed) && kernel::pid() != file_header().pid);
}

}  // namespace gputrace::shim
