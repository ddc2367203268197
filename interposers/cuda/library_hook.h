// Declaring hooks for libraries that the shim does not link to. A row names the function, its exported
// symbol, its type in the library's own header, and a handler:
//
//     GPUTRACE_DRIVER_HOOK(cuMemAlloc, cuMemAlloc_v2, PFN_cuMemAlloc_v3020, allocate_linear)
//
// The handler gets a Real and then the call's arguments, so it does not compile unless it fits the type.
//
// A call reaches a hook by one of two routes. The loader binds a direct reference to our export, and
// the real function is then looked up for each caller. Or the program asks for the address, and is given
// one of a few entries, each bound to one real address: two copies of a library can share a process.
#pragma once

#include <atomic>
#include <cstdint>

#include "interposers/hook.h"

namespace gputrace::interposers {

enum class Layer : uint8_t { driver, runtime, library };

struct LibraryHook : shim::CallName {
    static constexpr unsigned kBindings = 3;

    const char* symbol;
    const char* version;  // that direct callers ask for, or null
    Layer layer;
    bool has_per_thread_stream;  // stream 0 is the thread's own
    void* const* entries;        // for each binding; null if it cannot be asked for by name
    std::atomic<void*> bound[kBindings] = {};
};

// For a direct call from `caller`. Null if no library has the function.
void* real_function(const LibraryHook& hook, uintptr_t caller);

// The same, for a call from inside one of that hook's own. A later preload has asked dlvsym for what it
// wraps, and been given our export.
void* function_behind_wrapper(const LibraryHook& hook, uintptr_t caller);

// The versioned hook that the thread is inside, if any.
[[gnu::tls_model("initial-exec")]] inline constinit thread_local const LibraryHook* entered_hook = nullptr;

// Whether a program that asks for `symbol` could be given a hook.
bool is_hooked_symbol(const char* symbol);

// What to hand out instead of `real`, which the program found as the exported `symbol`, or by the public
// `name` through cuGetProcAddress. That is `real` itself if it has no hook.
void* substitute_symbol(const char* symbol, void* real);
void* substitute_variant(const char* name, void* real);

template <class Result, class... Arguments>
struct Real {
    LibraryHook& hook;
    Result (*function)(Arguments...);

    Result operator()(Arguments... arguments) const { return function(arguments...); }
};

template <class Row, class Function>
struct Entries;

template <class Row, class Result, class... Arguments>
struct Entries<Row, Result (*)(Arguments...)> {
    static Result direct(Arguments... arguments) {
        const auto caller = reinterpret_cast<uintptr_t>(__builtin_return_address(0));
        void* real = entered_hook == &Row::hook ? function_behind_wrapper(Row::hook, caller)
                                                : real_function(Row::hook, caller);
        // Only a weak reference gets here without its library. Each layer calls this "not initialized".
        if (real == nullptr) return Result(Row::hook.layer == Layer::library ? 1 : 3);
        if (Row::hook.version == nullptr) return handle(real, arguments...);
        const LibraryHook* outer = std::exchange(entered_hook, &Row::hook);
        const Result result = handle(real, arguments...);
        entered_hook = outer;
        return result;
    }

    // relaxed: the program got this entry's address after it was bound.
    template <unsigned Binding>
    static Result bound(Arguments... arguments) {
        return handle(Row::hook.bound[Binding].load(std::memory_order_relaxed), arguments...);
    }

    static Result handle(void* real, Arguments... arguments) {
        return Row::handle(
            Real<Result, Arguments...>{Row::hook, reinterpret_cast<Result (*)(Arguments...)>(real)},
            arguments...);
    }
};

}  // namespace gputrace::interposers

// Its version is not the default, so dlsym does not find it: a process without CUDA must not appear to
// have it.
#define GPUTRACE_EXPORT_ROW(id, name, symbol, node, version, entries, layer, per_thread, Type, handler)   \
    namespace {                                                                                           \
    struct Row_##id {                                                                                     \
        static constinit inline LibraryHook hook{                                                         \
            {name, shim::Part::cuda}, symbol, version, Layer::layer, per_thread, entries};                \
        static auto handle(auto real, auto... arguments) { return handler(real, arguments...); }          \
    };                                                                                                    \
    }                                                                                                     \
    extern "C" [[gnu::used]] constinit const auto gputrace_direct_##id = Entries<Row_##id, Type>::direct; \
    GPUTRACE_DEFINE_JUMP("gputrace_export_" #id, symbol "@" node, "gputrace_direct_" #id);

// For direct callers that ask for no version, as all of the driver's do, and for look-ups by name.
#define GPUTRACE_LIBRARY_HOOK(id, name, symbol, layer, per_thread, Type, handler)                          \
    extern "C" void* const gputrace_entries_##id[LibraryHook::kBindings];                                  \
    GPUTRACE_EXPORT_ROW(id, name, symbol, "GPUTRACE_CUDA", nullptr, gputrace_entries_##id, layer,          \
                        per_thread, Type, handler)                                                         \
    extern "C" [[gnu::used]] constinit const auto gputrace_first_##id = Entries<Row_##id, Type>::bound<0>; \
    GPUTRACE_DEFINE_JUMP("gputrace_bound_" #id, symbol "@GPUTRACE_BOUND", "gputrace_first_" #id);          \
    extern "C" [[gnu::visibility("default")]] void gputrace_bound_##id();                                  \
    extern "C" void* const gputrace_entries_##id[] = {                                                     \
        reinterpret_cast<void*>(gputrace_bound_##id),                                                      \
        reinterpret_cast<void*>(Entries<Row_##id, Type>::bound<1>),                                        \
        reinterpret_cast<void*>(Entries<Row_##id, Type>::bound<2>)};                                       \
    [[gnu::used, gnu::section("gputrace_hooks")]] static constinit LibraryHook* const listed_##id =        \
        &Row_##id::hook;

// For the direct callers of one soname, which is also the version of all its symbols.
#define GPUTRACE_SONAME_HOOK(id, soname, name, symbol, layer, per_thread, Type, handler) \
    GPUTRACE_EXPORT_ROW(id, name, symbol, soname, soname, nullptr, layer, per_thread, Type, handler)

// The headers define the public names as macros, so these only ever quote or paste them.
#define GPUTRACE_DRIVER_HOOK(name, symbol, Type, handler) \
    GPUTRACE_LIBRARY_HOOK(of_##symbol, #name, #symbol, driver, false, Type, handler)

// Also hooks the form for per-thread default streams, whose symbol ends in `suffix`.
#define GPUTRACE_DRIVER_STREAM_HOOK(name, symbol, suffix, Type, handler)             \
    GPUTRACE_LIBRARY_HOOK(of_##symbol, #name, #symbol, driver, false, Type, handler) \
    GPUTRACE_LIBRARY_HOOK(of_##symbol##suffix, #name, #symbol #suffix, driver, true, Type, handler)
