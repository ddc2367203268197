#pragma once

#include <csignal>
#include <cstdint>

#include "shim/system/kernel.h"

namespace gputrace::shim {

// None of the program's handlers runs on this thread while it exists. A fault meanwhile is fatal, unless
// those signals are let through: a program can answer system calls, or grow its stack, in a handler.
class BlockedSignals {
public:
    static constexpr uint64_t kAll = ~uint64_t{0};
    static constexpr uint64_t kAllButFaults =
        ~uint64_t{1U << (SIGSEGV - 1) | 1U << (SIGBUS - 1) | 1U << (SIGSYS - 1) | 1U << (SIGILL - 1) |
                  1U << (SIGFPE - 1) | 1U << (SIGTRAP - 1)};

    explicit BlockedSignals(uint64_t signals = kAll) {
        kernel::call(SYS_rt_sigprocmask, SIG_BLOCK, &signals, &mask_, sizeof mask_);
    }
    BlockedSignals(const BlockedSignals&) = delete;
    BlockedSignals& operator=(const BlockedSignals&) = delete;
    ~BlockedSignals() { kernel::call(SYS_rt_sigprocmask, SIG_SETMASK, &mask_, 0, sizeof mask_); }

private:
    uint64_t mask_ = 0;
};

}  // namespace gputrace::shim
