// jemalloc and tcmalloc define operator new and delete, and those pass no hook of malloc's family.
//
// With any other allocator these hooks are of no use, and could do harm: in a C program such as Python,
// each library that is loaded later may bring a C++ runtime of its own, and would be bound to them instead.
// So they are then taken out of the shim's symbol table as it loads.
#include "interposers/hook.h"
#include "shim/host/heap.h"
#include "shim/system/own_symbols.h"

namespace gputrace::interposers {
namespace {

template <class Function, class... Rest>
GPUTRACE_INLINE void* allocate(Hook<Function>& hook, size_t size, Rest... rest) {
    const int64_t before = shim::bytes_until_sample;
    void* block = hook(size, rest...);
    // Unless it did go through malloc.
    if (block != nullptr && shim::bytes_until_sample == before)
        shim::count_block(GPUTRACE_THIS_FRAME, block, size);
    return block;
}

template <class Function, class... Rest>
GPUTRACE_INLINE void release(Hook<Function>& hook, void* block, Rest... rest) {
    shim::forget_block(block);
    hook(block, rest...);
}

[[gnu::constructor]] void withdraw_unless_needed() {
    if (shim::symbol_beside("malloc", "_Znwm") != nullptr) return;
    shim::withdraw_own_symbols(
        [](std::string_view name) { return name.starts_with("_Zn") || name.starts_with("_Zd"); });
}

}  // namespace

#define GPUTRACE_HOOK_NEW(name, parameters, ...) \
    GPUTRACE_HOOK_AS(memory, void*, name, #name, parameters, allocate(hook, __VA_ARGS__))
#define GPUTRACE_HOOK_DELETE(name, parameters, ...) \
    GPUTRACE_HOOK_AS(memory, void, name, #name, parameters, release(hook, __VA_ARGS__))

// For one object and for an array, which differ in a letter. An alignment is a size, and nothrow a reference.
// clang-format off
#define GPUTRACE_HOOK_OPERATORS(n, d)                                                                                   \
    GPUTRACE_HOOK_NEW(_Zn##n##m, (size_t size), size)                                                                   \
    GPUTRACE_HOOK_NEW(_Zn##n##mRKSt9nothrow_t, (size_t size, void* tag), size, tag)                                     \
    GPUTRACE_HOOK_NEW(_Zn##n##mSt11align_val_t, (size_t size, size_t align), size, align)                               \
    GPUTRACE_HOOK_NEW(_Zn##n##mSt11align_val_tRKSt9nothrow_t, (size_t size, size_t align, void* tag), size, align, tag) \
    GPUTRACE_HOOK_DELETE(_Zd##d##Pv, (void* block), block)                                                              \
    GPUTRACE_HOOK_DELETE(_Zd##d##Pvm, (void* block, size_t size), block, size)                                          \
    GPUTRACE_HOOK_DELETE(_Zd##d##PvRKSt9nothrow_t, (void* block, void* tag), block, tag)                                \
    GPUTRACE_HOOK_DELETE(_Zd##d##PvSt11align_val_t, (void* block, size_t align), block, align)                          \
    GPUTRACE_HOOK_DELETE(_Zd##d##PvmSt11align_val_t, (void* block, size_t size, size_t align), block, size, align)      \
    GPUTRACE_HOOK_DELETE(_Zd##d##PvSt11align_val_tRKSt9nothrow_t, (void* block, size_t align, void* tag), block, align, tag)

GPUTRACE_HOOK_OPERATORS(w, l)
GPUTRACE_HOOK_OPERATORS(a, a)
// clang-format on

}  // namespace gputrace::interposers
