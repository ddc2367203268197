// Declaring hooks for NVIDIA's libraries, none of which the shim links to.
#pragma once

#include "interposers/hook.h"
#include "shim/ledger.h"
#include "shim/stacks/modules.h"

namespace gputrace::interposers {

template <auto Missing, class Function>
struct LibraryHook;

// One version of one function. Returns `Missing` if no loaded library defines it, which only a caller
// with a weak reference can bring about.
template <auto Missing, class Result, class... Arguments>
struct LibraryHook<Missing, Result(Arguments...)> : shim::CallName {
    using Real = Result (*)(Arguments...);

    const char* symbol;
    const char* version;
    std::atomic<Real> found{};
    std::atomic<uint32_t> found_at{};  // shim::library_closings at the time: the library may be gone

    Result operator()(Arguments... arguments) {
        const uint32_t closings = shim::library_closings.load(std::memory_order_relaxed);
        // acquire: pairs with the store below.
        const bool is_current = found_at.load(std::memory_order_acquire) == closings;
        Real function = found.load(std::memory_order_relaxed);
        if (function == nullptr || !is_current) [[unlikely]] {
            function =
                reinterpret_cast<Real>(shim::next_library_symbol(symbol, version, shim::is_forked_child()));
            found.store(function, std::memory_order_relaxed);
            found_at.store(closings, std::memory_order_release);
        }
        return function != nullptr ? function(arguments...) : Missing;
    }
};

inline uint64_t as_handle(unsigned long long device_pointer) { return device_pointer; }
inline uint64_t as_handle(const void* pointer) { return address_of(pointer); }

// Zero is success in all of these libraries.
template <class Handle, class Real>
GPUTRACE_INLINE auto acquire_resource(shim::CallName& name, format::Resource resource, Handle* out,
                                      uint64_t amount, Real real) {
    Call call(name);
    if (!call) return real();
    const bool is_memory = resource == format::Resource::device_memory;
    const uint32_t recorded_before = call.thread().allocations;
    const auto result = call.block(WaitKind::call, 0, 0, real);
    const uint64_t handle = result == 0 && out != nullptr ? as_handle(*out) : 0;
    // If the driver's hook saw memory being allocated inside this call, it has been counted.
    if (handle != 0 && !(is_memory && call.thread().allocations != recorded_before)) {
        shim::record_allocation(resource, handle, amount, format::kUnknownDevice, call.stack(), call.time());
        if (is_memory) ++call.thread().allocations;
    }
    call.finish(handle, {int32_t(result), result != 0, is_memory ? Detail::bytes : Detail::none, amount});
    return result;
}

template <class Real>
GPUTRACE_INLINE auto release_resource(shim::CallName& name, format::Resource resource, uint64_t handle,
                                      Real real) {
    Call call(name);
    if (!call) return real();
    const shim::AllocationId allocation = shim::begin_release(resource, handle);
    const format::Ticks began = call.stamp();
    const auto result = call.block(WaitKind::call, handle, 0, real);
    if (!call.has_forked()) shim::end_release(allocation, result == 0, began);
    call.finish(handle, {int32_t(result), result != 0});
    return result;
}

}  // namespace gputrace::interposers

// Exports `symbol` at a version that is not the default, which dlsym does not find: a process without
// CUDA must not appear to have it. `wanted` is the version to forward to, or nullptr for any.
#define GPUTRACE_LIBRARY_HOOK(missing, name, symbol, tag, node, wanted, parameters, ...)               \
    extern "C" [[gnu::visibility("default")]] decltype(missing) gputrace_##symbol##_##tag parameters { \
        static constinit LibraryHook<missing, decltype(missing) parameters> hook{                      \
            {#name, ::gputrace::shim::Part::cuda}, #symbol, wanted};                                   \
        return __VA_ARGS__;                                                                            \
    }                                                                                                  \
    asm(".symver gputrace_" #symbol "_" #tag ", " #symbol "@" node);                                   \
    static_assert(same_signature(gputrace_##symbol##_##tag, ::symbol));

// For callers that ask for no version, as all of the driver's do.
#define GPUTRACE_UNVERSIONED_HOOK(missing, name, symbol, ...) \
    GPUTRACE_LIBRARY_HOOK(missing, name, symbol, any, "GPUTRACE_CUDA", nullptr, __VA_ARGS__)

// For the callers of one soname. Two can share a process, and each must reach its own library.
#define GPUTRACE_SONAME_HOOK(missing, name, symbol, tag, soname, ...) \
    GPUTRACE_LIBRARY_HOOK(missing, name, symbol, tag, soname, soname, __VA_ARGS__)
