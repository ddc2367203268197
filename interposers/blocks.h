// What the allocator knows of a block, for the hooks that free one.
#pragma once

#include <atomic>
#include <cstddef>

#include "interposers/hook.h"
#include "shim/faults/unmappings.h"
#include "shim/system/next_symbol.h"

namespace gputrace::interposers {

using BlockSize = size_t (*)(void*);

// These two read no more than glibc's free is about to, so that a bad pointer fails as it would have.
inline bool is_mapped_glibc_block(void* block) {
    constexpr size_t kIsMapped = 2;
    return (static_cast<const size_t*>(block)[-1] & kIsMapped) != 0;
}

inline size_t size_of_glibc_block(void* block) {
    constexpr size_t kFlags = 7;
    const size_t header = static_cast<const size_t*>(block)[-1];
    return (header & ~kFlags) - (is_mapped_glibc_block(block) ? 2 : 1) * sizeof header;
}

// Null until choose_block_size(). Relaxed: any thread chooses the same.
inline constinit std::atomic<BlockSize> block_size{};

[[gnu::cold]] inline BlockSize choose_block_size() {
    auto chosen = shim::symbol_beside("free", "gnu_get_libc_version") != nullptr
                      ? size_of_glibc_block
                      : reinterpret_cast<BlockSize>(shim::symbol_beside("free", "malloc_usable_size"));
    if (chosen == nullptr) chosen = [](void*) { return size_t{0}; };
    block_size.store(chosen, std::memory_order_relaxed);
    return chosen;
}

inline BlockSize block_size_function() {
    const BlockSize known = block_size.load(std::memory_order_relaxed);
    return known != nullptr ? known : choose_block_size();
}

// A large block of glibc's is a mapping of its own, which goes with it. 0 for any other.
inline size_t size_if_mapped(void* block) {
    const bool is_mapped = block != nullptr && shim::is_recording() &&
                           block_size_function() == size_of_glibc_block && is_mapped_glibc_block(block);
    return is_mapped ? size_of_glibc_block(block) : 0;
}

GPUTRACE_INLINE void note_freed(const shim::CallName& name, uintptr_t begin, uintptr_t end) {
    if (end > begin) [[unlikely]] {
        shim::note_unmapping(GPUTRACE_THIS_FRAME,
                             {.call = name.name, .begin = begin, .end = end, .is_block = true});
    }
}

}  // namespace gputrace::interposers
