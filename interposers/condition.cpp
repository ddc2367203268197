// Condition variables, which release and retake a mutex.
#include <type_traits>

#include "interposers/mutex.h"
#include "interposers/python/gil.h"
#include "shim/wakers.h"

namespace gputrace::interposers {
namespace {

template <class Condition>
constexpr bool kIsOfC11 = std::is_same_v<Condition, cnd_t>;

template <class Function, class Condition, class Mutex, class... Rest>
GPUTRACE_INLINE int wait_on_condition(Hook<Function>& hook, uint8_t flags, Condition* condition, Mutex* mutex,
                                      Rest... rest) {
    constexpr int kTimedOut = kIsOfC11<Condition> ? int(thrd_timedout) : ETIMEDOUT;
    if constexpr (!kIsOfC11<Condition>) {
        if (gil::has(condition)) return gil::wait(hook, condition, mutex, rest...);
    }
    Call call(hook);
    if (!call) return hook(condition, mutex, rest...);
    shim::Holds& holds = call.thread().holds;
    const LockView view = view_mutex(mutex);
    const LockUse use = use_of(view, call);
    format::Hold hold{};
    const bool was_ours = give_up_hold(call, view, use, hold);
    if (was_ours) shim::note_signal(call, format::SignalKind::checked, address_of(condition), hold.since);
    const format::Wait wait{
        use, address_of(condition), 0, {}, WaitKind::condition, uint8_t(flags | format::kSeenBusy), 0};
    const int result = call.block(wait, [&] { return hook(condition, mutex, rest...); });
    if (result == 0 || result == kTimedOut || result == EOWNERDEAD) {
        // Retaking the mutex has no timeout, even in a timed wait.
        record_hold(call, use, Patience::unlimited);
    } else if (was_ours && result != ENOTRECOVERABLE) {
        holds.add(hold);
    }
    holds.clear_in_flight();
    call.finish(address_of(condition), from_error_number(result));
    return result;
}

template <class Function, class Condition>
GPUTRACE_INLINE int wake(Hook<Function>& hook, Condition* condition) {
    if constexpr (!kIsOfC11<Condition>) {
        if (gil::has(condition)) return gil::pass(hook, condition);
    }
    Call call(hook);
    if (!call) return hook(condition);
    shim::note_signal(call, format::SignalKind::signalled, address_of(condition), call.stamp());
    const int result = call.forward([&] { return hook(condition); });
    call.finish(address_of(condition), from_error_number(result));
    return result;
}

}  // namespace

// clang-format off
GPUTRACE_HOOK_VERSION(locks, pthread_cond_wait, "GLIBC_2.3.2", (pthread_cond_t* condition, pthread_mutex_t* mutex),
                      wait_on_condition(hook, 0, condition, mutex))
GPUTRACE_HOOK_VERSION(locks, pthread_cond_timedwait, "GLIBC_2.3.2",
                      (pthread_cond_t* condition, pthread_mutex_t* mutex, const timespec* until),
                      wait_on_condition(hook, format::kTimed, condition, mutex, until))
GPUTRACE_HOOK_SINCE(locks, pthread_cond_clockwait, "GLIBC_2.30",
                    (pthread_cond_t* condition, pthread_mutex_t* mutex, clockid_t clock, const timespec* until),
                    wait_on_condition(hook, format::kTimed, condition, mutex, clock, until))
GPUTRACE_HOOK_VERSION(locks, pthread_cond_signal, "GLIBC_2.3.2", (pthread_cond_t* condition), wake(hook, condition))
GPUTRACE_HOOK_VERSION(locks, pthread_cond_broadcast, "GLIBC_2.3.2", (pthread_cond_t* condition), wake(hook, condition))
// A caller that asks for no version gets the hooks above, and must not get libc's older ones for these two.
GPUTRACE_HOOK_VERSION(locks, pthread_cond_init, "GLIBC_2.3.2", (pthread_cond_t* condition, const pthread_condattr_t* attributes),
                      hook(condition, attributes))
GPUTRACE_HOOK_VERSION(locks, pthread_cond_destroy, "GLIBC_2.3.2", (pthread_cond_t* condition), hook(condition))
GPUTRACE_HOOK_SINCE(locks, cnd_wait, "GLIBC_2.28", (cnd_t* condition, mtx_t* mutex), wait_on_condition(hook, 0, condition, mutex))
GPUTRACE_HOOK_SINCE(locks, cnd_timedwait, "GLIBC_2.28", (cnd_t* condition, mtx_t* mutex, const timespec* until),
                    wait_on_condition(hook, format::kTimed, condition, mutex, until))
GPUTRACE_HOOK_SINCE(locks, cnd_signal, "GLIBC_2.28", (cnd_t* condition), wake(hook, condition))
GPUTRACE_HOOK_SINCE(locks, cnd_broadcast, "GLIBC_2.28", (cnd_t* condition), wake(hook, condition))
// clang-format on

}  // namespace gputrace::interposers
