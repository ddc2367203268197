// Whether a call comes from the dynamic loader.
//
// Before glibc 2.40 it allocates a thread's TLS in the middle of a function that was built with
// -mtls-dialect=gnu2, and saves none of that function's vector registers. glibc's allocator mostly happens
// to spare them. The recorder's slow paths do not, so the loader's blocks are left alone.
#pragma once

#include <link.h>

#include <atomic>
#include <cstdint>
#include <span>

#include "shim/system/arch.h"

namespace gputrace::shim {

// Relaxed: set once, before anything is recorded.
inline constinit std::atomic<uintptr_t> loader_begin{};
inline constinit std::atomic<uintptr_t> loader_size{};

inline void locate_loader() {
    const uintptr_t base = _r_debug.r_ldbase;
    if (base == 0) return;
    const auto* header = reinterpret_cast<const ElfW(Ehdr)*>(base);
    loader_begin.store(base, std::memory_order_relaxed);
    for (const auto& segment :
         std::span(reinterpret_cast<const ElfW(Phdr)*>(base + header->e_phoff), header->e_phnum)) {
        if (segment.p_type == PT_LOAD && (segment.p_flags & PF_X) != 0)
            loader_size.store(segment.p_vaddr + segment.p_memsz, std::memory_order_relaxed);
    }
}

[[gnu::always_inline]] inline bool is_from_loader(const arch::Frame* frame) {
    return frame->return_address - loader_begin.load(std::memory_order_relaxed) <
           loader_size.load(std::memory_order_relaxed);
}

}  // namespace gputrace::shim
