// Declaring hooks. A family's file ends with its table, a row per function:
//
//     GPUTRACE_HOOK(locks, pthread_mutex_lock, (pthread_mutex_t* mutex), lock(hook, mutex))
//
// The row exports the function and checks its signature against the real header's. In the last column,
// `hook` names the call for the recorder, and `hook(...)` calls the real function.
//
// shim/README.md lists what this code may not do.
#pragma once

#include <atomic>
#include <cerrno>
#include <cstdint>
#include <string_view>
#include <utility>

#include "shim/call.h"
#include "shim/system/next_symbol.h"

// For functions that construct a Call, so that a stack has no frames of ours to walk through.
#define GPUTRACE_INLINE [[gnu::always_inline]] inline

namespace gputrace::interposers {

using format::Detail;
using format::WaitKind;
using shim::Call;
using shim::Outcome;

template <class Function>
struct Hook;

template <class Result, class... Arguments>
struct Hook<Result(Arguments...)> : shim::CallName {
    using Real = Result (*)(Arguments...);

    bool is_versioned = false;
    // relaxed: any thread finds the same address.
    std::atomic<Real> found{};

    Real real() {
        Real function = found.load(std::memory_order_relaxed);
        if (function == nullptr) [[unlikely]] {
            function = reinterpret_cast<Real>(shim::next_libc_symbol(name, is_versioned));
            // nsys redirects libc's symbols in its constructor, after it has started threads of its own.
            // What was found before that would hide the program's calls from it.
            const bool may_move = part == shim::Part::threads || part == shim::Part::processes;
            if (!may_move || shim::is_constructed.load(std::memory_order_relaxed))
                found.store(function, std::memory_order_relaxed);
        }
        return function;
    }

    Result operator()(Arguments... arguments) { return real()(arguments...); }
};

template <class Result, class... Arguments>
Result result_of(Result (*)(Arguments...));

// Does not compile for two different ones.
template <class Result, class... Arguments>
constexpr bool same_signature(Result (* /*ours*/)(Arguments...), Result (* /*theirs*/)(Arguments...)) {
    return true;
}

// A versioned hook is defined under a name of ours, and exported by .symver.
constexpr bool is_renamed(std::string_view symbol) { return symbol.starts_with("gputrace_"); }

// How long a call is prepared to wait.
enum class Patience { none, timed, unlimited };

constexpr uint8_t wait_flags(Patience patience) { return patience == Patience::timed ? format::kTimed : 0; }

inline uint64_t address_of(const volatile void* object) { return reinterpret_cast<uintptr_t>(object); }

// The two ways in which libc reports failure.
inline Outcome from_error_number(int result) { return {result, result != 0}; }
inline Outcome from_errno(int result) {
    return result < 0 ? Outcome{result, true, Detail::error_number, uint64_t(errno)} : Outcome{result, false};
}

// A call that changes nothing that the recorder keeps.
template <class Real>
GPUTRACE_INLINE int log_only(shim::CallName& name, uint64_t object, Outcome (*interpret)(int), Real real) {
    Call call(name);
    if (!call) return real();
    call.stamp();
    const int result = call.forward(real);
    call.finish(object, interpret(result));
    return result;
}

}  // namespace gputrace::interposers

// The function is gputrace_NAME in C++, so that it need not repeat the header's noexcept and attributes:
// a noexcept hook would end the process when its thread is cancelled.
#define GPUTRACE_HOOK_AS(part, result, name, symbol, parameters, ...)                        \
    extern "C" [[gnu::visibility("default")]] result gputrace_##name parameters asm(symbol); \
    extern "C" result gputrace_##name parameters {                                           \
        static constinit Hook<result parameters> hook{{#name, ::gputrace::shim::Part::part}, \
                                                      is_renamed(symbol)};                   \
        return __VA_ARGS__;                                                                  \
    }

// Unversioned, so that it catches callers of every version.
#define GPUTRACE_HOOK(part, name, parameters, ...)                                                         \
    GPUTRACE_HOOK_AS(part, decltype(::gputrace::interposers::result_of(&::name)), name, #name, parameters, \
                     __VA_ARGS__)                                                                          \
    static_assert(same_signature(gputrace_##name, ::name));

// For a function whose older version takes another structure or behaves otherwise. Callers of that one
// bypass the hook.
#define GPUTRACE_HOOK_VERSION(part, name, version, parameters, ...)               \
    GPUTRACE_HOOK_AS(part, int, name, "gputrace_" #name, parameters, __VA_ARGS__) \
    asm(".symver gputrace_" #name ", " #name "@@" version);                       \
    static_assert(same_signature(gputrace_##name, ::name));

// For a function that glibc 2.28 lacks, or whose name other libraries have taken for their own, as they have
// C11's. The versions are not defaults, so only a caller that was linked to glibc's comes here, and dlsym
// does not tell a program that it exists.
#define GPUTRACE_HOOK_SINCE(part, name, first_version, parameters, ...)                   \
    GPUTRACE_HOOK_AS(part, int, name, "gputrace_" #name, parameters, __VA_ARGS__)         \
    asm(".globl gputrace_again_" #name "\n.set gputrace_again_" #name ", gputrace_" #name \
        "\n"                                                                              \
        ".symver gputrace_" #name ", " #name "@" first_version                            \
        "\n"                                                                              \
        ".symver gputrace_again_" #name ", " #name "@GLIBC_2.34");
