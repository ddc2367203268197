#include "shim/system/clone.h"

#include <sched.h>

#include <cerrno>

#include "shim/system/blocked_signals.h"
#include "shim/system/next_symbol.h"

namespace gputrace::shim {

int run_in_clone(int (*start)(void*), void* argument, std::span<char> stack, int flags) {
    // libc's own. A sanitizer's would take each for a fork of the program.
    const auto real = reinterpret_cast<decltype(&clone)>(symbol_beside("gnu_get_libc_version", "clone"));
    const BlockedSignals blocked;
    const int error = errno;
    const int task = real(start, stack.data() + stack.size(), flags | CLONE_VM | CLONE_VFORK, argument,
                          nullptr, nullptr, nullptr);
    errno = error;
    return task;
}

}  // namespace gputrace::shim
