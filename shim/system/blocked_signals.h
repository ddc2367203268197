#pragma once

#include <csignal>
#include <cstdint>

#include "shim/system/kernel.h"

namespace gputrace::shim {

// None of the program's handlers runs on this thread while it exists. A fault meanwhile is fatal.
class BlockedSignals {
public:
    BlockedSignals() {
        const uint64_t all = ~uint64_t{0};
        kernel::call(SYS_rt_sigprocmask, SIG_SETMASK, &all, &mask_, sizeof mask_);
    }
    BlockedSignals(const BlockedSignals&) = delete;
    BlockedSignals& operator=(const BlockedSignals&) = delete;
    ~BlockedSignals() { kernel::call(SYS_rt_sigprocmask, SIG_SETMASK, &mask_, 0, sizeof mask_); }

private:
    uint64_t mask_ = 0;
};

}  // namespace gputrace::shim
