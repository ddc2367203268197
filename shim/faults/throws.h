// Where C++ exceptions were thrown. By the time one ends the process, it may have unwound those frames, or
// have been rethrown by another thread.
//
// A hook on __cxa_throw would bind libraries that have runtimes of their own to a stranger's. But libstdc++
// takes each exception's memory from malloc, and that hook can tell so by its caller.
#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>

#include "shim/format/faults.h"
#include "shim/system/arch.h"

namespace gputrace::shim {

inline constexpr const char* kExceptionAllocator = "__cxa_allocate_exception";

// That function, in the one runtime that is watched; or 0. Relaxed: it is only compared.
inline constinit std::atomic<uintptr_t> exception_allocator{};

// Unless another is watched already.
inline void watch_throws(const void* allocator) {
    uintptr_t none = 0;
    exception_allocator.compare_exchange_strong(none, reinterpret_cast<uintptr_t>(allocator),
                                                std::memory_order_relaxed);
}

[[gnu::cold]] void note_throw(const arch::Frame* frame, const void* block);

// For each block that malloc returns.
[[gnu::always_inline]] inline void notice_throw(const arch::Frame* frame, const void* block) {
    constexpr uintptr_t kCallsMallocWithin = 64;
    if (frame->return_address - exception_allocator.load(std::memory_order_relaxed) < kCallsMallocWithin)
        [[unlikely]] {
        note_throw(frame, block);
    }
}

// Of the exception at `object`; or, if that is null, of the one that is unwinding the calling thread's stack.
// Follows the program's pointers, so it must be guarded.
void describe_throw(const void* allocator, const void* object, format::CrashRecord& record);

}  // namespace gputrace::shim
