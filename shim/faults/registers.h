// The registers of an interrupted thread. Like system/arch.h, this depends on the processor.
#pragma once

#include <ucontext.h>

#include <cstdint>

#include "shim/system/kernel.h"

namespace gputrace::shim {

inline uintptr_t program_counter(const ucontext_t& context) { return context.uc_mcontext.gregs[REG_RIP]; }
inline uintptr_t stack_pointer(const ucontext_t& context) { return context.uc_mcontext.gregs[REG_RSP]; }

// After a call through a bad pointer there is no code to unwind from. While this exists, the context is
// that of the call instruction.
class ReturnToCaller {
public:
    ReturnToCaller(ucontext_t& context, bool is_wanted)
        : registers_(context.uc_mcontext.gregs), pc_(registers_[REG_RIP]), top_(registers_[REG_RSP]) {
        if (!is_wanted || top_ % 8 != 0 || !kernel::readable(top_)) return;
        registers_[REG_RIP] = *reinterpret_cast<const greg_t*>(top_) - 1;
        registers_[REG_RSP] = top_ + 8;
    }
    ReturnToCaller(const ReturnToCaller&) = delete;
    ReturnToCaller& operator=(const ReturnToCaller&) = delete;
    ~ReturnToCaller() {
        registers_[REG_RIP] = pc_;
        registers_[REG_RSP] = top_;
    }

private:
    greg_t* registers_;
    greg_t pc_;
    greg_t top_;
};

}  // namespace gputrace::shim
