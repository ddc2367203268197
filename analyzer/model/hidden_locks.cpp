#include "analyzer/model/hidden_locks.h"

#include <algorithm>

#include "analyzer/model/stack_kinds.h"

namespace gputrace {

HiddenLock hidden_lock_of(const Run& run, const Sighting& seen) {
    const Stack& stack = run[seen.stack];
    const bool is_in_loader = std::ranges::any_of(
        stack.frames, [](const Frame& frame) { return frame.module.find("/ld-linux") != std::string::npos; });
    if (seen.object.starts_with("_rtld_") || (seen.owner && is_in_loader)) return HiddenLock::loader;
    if (has_function(stack, {"__cxa_guard_acquire"})) return HiddenLock::static_initializer;
    if (is_in_once(stack)) return HiddenLock::once;
    const bool is_libc_s = !entry_into_libc(stack).empty() || has_function(stack, {"lll_lock_wait_private"});
    // Those locks have no timeouts: this is a semaphore's or a condition's wait.
    return is_libc_s && !seen.is_timed ? HiddenLock::inside_libc : HiddenLock::none;
}

std::string entry_into_libc(const Stack& stack) {
    const auto outside = std::ranges::find_if_not(stack.frames, is_in_libc);
    return outside == stack.frames.begin() || outside[-1].function == "syscall" ? "" : outside[-1].function;
}

bool waits_for_import_lock(const Run& run, const Thread& thread) {
    return thread.wait && thread.wait->kind == WaitKind::lock &&
           thread.wait->lock.kind == LockKind::python_lock &&
           is_in_python_function(run[thread.wait->lock.stack], "acquire", "<frozen importlib._bootstrap>");
}

}  // namespace gputrace
