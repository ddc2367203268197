// The allocating half of malloc's family; `free` is in memory.cpp. These hooks log no events.
#include "shim/host/heap.h"

#include <malloc.h>

#include <cstdlib>

#include "interposers/blocks.h"
#include "interposers/hook.h"
#include "shim/faults/refusals.h"
#include "shim/faults/throws.h"

namespace gputrace::interposers {
namespace {

GPUTRACE_INLINE void note_failure(const shim::CallName& name, int error, size_t size) {
    if (size != 0 && !shim::settings.skips(name.part))
        shim::note_refusal(GPUTRACE_THIS_FRAME, {name.name, format::Request::memory, error, size});
}

GPUTRACE_INLINE void* allocated(const shim::CallName& name, void* block, size_t size) {
    if (block == nullptr) [[unlikely]] {
        note_failure(name, errno, size);
    } else {
        shim::count_block(GPUTRACE_THIS_FRAME, block, size);
    }
    return block;
}

template <class Function>
GPUTRACE_INLINE void* allocate(Hook<Function>& hook, size_t size) {
    void* block = allocated(hook, hook(size), size);
    shim::notice_throw(GPUTRACE_THIS_FRAME, block);
    return block;
}

size_t product(size_t count, size_t size) {
    size_t bytes = 0;
    return __builtin_mul_overflow(count, size, &bytes) ? SIZE_MAX : bytes;
}

// The old block is released last, so that the timeline of a growing buffer has no dips.
template <class Function>
GPUTRACE_INLINE void* resize(Hook<Function>& hook, void* old, size_t size) {
    if (!shim::may_be_sampled(old)) [[likely]] {
        return allocated(hook, hook(old, size), size);
    }
    const shim::Freeing freeing = shim::begin_freeing(old);
    void* block = allocated(hook, hook(old, size), size);
    shim::end_freeing(old, freeing, block != nullptr || size == 0);
    return block;
}

template <class Function>
GPUTRACE_INLINE void* reallocate(Hook<Function>& hook, void* old, size_t size) {
    if (shim::is_from_loader(GPUTRACE_THIS_FRAME)) return hook(old, size);
    const size_t mapped = size_if_mapped(old);
    void* block = resize(hook, old, size);
    if (mapped != 0 && (block != nullptr || size == 0)) [[unlikely]] {
        note_freed(hook, address_of(old) + (block == old ? size_if_mapped(block) : 0),
                   address_of(old) + mapped);
    }
    return block;
}

template <class Function>
GPUTRACE_INLINE int allocate_into(Hook<Function>& hook, void** block, size_t alignment, size_t size) {
    const int error = hook(block, alignment, size);
    error == 0 ? shim::count_block(GPUTRACE_THIS_FRAME, *block, size) : note_failure(hook, error, size);
    return error;
}

}  // namespace

// clang-format off
GPUTRACE_HOOK(memory, malloc, (size_t size), allocate(hook, size))
GPUTRACE_HOOK(memory, calloc, (size_t count, size_t size), allocated(hook, hook(count, size), product(count, size)))
GPUTRACE_HOOK(memory, realloc, (void* old, size_t size), reallocate(hook, old, size))
GPUTRACE_HOOK(memory, memalign, (size_t alignment, size_t size), allocated(hook, hook(alignment, size), size))
GPUTRACE_HOOK(memory, aligned_alloc, (size_t alignment, size_t size), allocated(hook, hook(alignment, size), size))
GPUTRACE_HOOK(memory, posix_memalign, (void** block, size_t alignment, size_t size), allocate_into(hook, block, alignment, size))
// clang-format on

}  // namespace gputrace::interposers
