// Mutexes, and the condition variables that release and retake them.
#include <pthread.h>

#include "interposers/locking.h"
#include "interposers/python/gil.h"

namespace gputrace::interposers {
namespace {

GPUTRACE_INLINE LockView view_mutex(pthread_mutex_t* mutex) {
    // The bits of __kind. They are part of glibc's ABI, since shared mutexes outlive a program.
    constexpr int kTypeMask = 3;
    constexpr int kRobust = 16;
    constexpr int kShared = 128;
    const int kind = __atomic_load_n(&mutex->__data.__kind, __ATOMIC_RELAXED);
    const int type = kind & kTypeMask;
    const int32_t owner = __atomic_load_n(&mutex->__data.__owner, __ATOMIC_RELAXED);
    return {
        .address = address_of(mutex),
        .kind = LockKind::mutex,
        .flags = uint8_t(((kind & kRobust) != 0 ? format::kRobust : 0) |
                         (type == PTHREAD_MUTEX_RECURSIVE ? format::kRecursive : 0)),
        .may_be_shared = (kind & kShared) != 0,
        .is_busy = __atomic_load_n(&mutex->__data.__lock, __ATOMIC_RELAXED) != 0,
        .checks_owner = type == PTHREAD_MUTEX_RECURSIVE || type == PTHREAD_MUTEX_ERRORCHECK,
        .owner = owner,
    };
}

template <class Function, class... Rest>
GPUTRACE_INLINE int wait_on_condition(Hook<Function>& hook, uint8_t flags, pthread_cond_t* condition,
                                      pthread_mutex_t* mutex, Rest... rest) {
    if (gil::has(condition)) return gil::wait(hook, condition, mutex, rest...);
    Call call(hook);
    if (!call) return hook(condition, mutex, rest...);
    shim::Holds& holds = call.thread().holds;
    const LockView view = view_mutex(mutex);
    const LockUse use = use_of(view, call);
    format::Hold hold{};
    const bool was_ours = give_up_hold(call, view, use, hold);
    const format::Wait wait{
        use, address_of(condition), 0, {}, WaitKind::condition, uint8_t(flags | format::kSeenBusy), 0};
    const int result = call.block(wait, [&] { return hook(condition, mutex, rest...); });
    if (result == 0 || result == ETIMEDOUT || result == EOWNERDEAD) {
        // Retaking the mutex has no timeout, even in a timed wait.
        record_hold(call, use, Patience::unlimited);
    } else if (was_ours && result != ENOTRECOVERABLE) {
        holds.add(hold);
    }
    holds.clear_in_flight();
    call.finish(address_of(condition), from_error_number(result));
    return result;
}

template <class Function>
GPUTRACE_INLINE int wake(Hook<Function>& hook, pthread_cond_t* condition) {
    if (gil::has(condition)) return gil::pass(hook, condition);
    return log_only(hook, address_of(condition), from_error_number, [&] { return hook(condition); });
}

template <class Function>
GPUTRACE_INLINE int initialize(Hook<Function>& hook, pthread_mutex_t* mutex,
                               const pthread_mutexattr_t* attributes) {
    const int result = renew_lock(hook, mutex, attributes);
    gil::notice_initialization(mutex);
    return result;
}

}  // namespace

// clang-format off
GPUTRACE_HOOK(locks, pthread_mutex_init, (pthread_mutex_t* mutex, const pthread_mutexattr_t* attributes),
              initialize(hook, mutex, attributes))
GPUTRACE_HOOK(locks, pthread_mutex_destroy, (pthread_mutex_t* mutex), renew_lock(hook, mutex))
GPUTRACE_HOOK(locks, pthread_mutex_lock, (pthread_mutex_t* mutex),
              gil::has(mutex) ? gil::lock(hook, mutex) : take_lock<view_mutex>(hook, Patience::unlimited, mutex))
GPUTRACE_HOOK(locks, pthread_mutex_trylock, (pthread_mutex_t* mutex),
              take_lock<view_mutex>(hook, Patience::none, mutex))
GPUTRACE_HOOK(locks, pthread_mutex_timedlock, (pthread_mutex_t* mutex, const timespec* until),
              take_lock<view_mutex>(hook, Patience::timed, mutex, until))
GPUTRACE_HOOK_SINCE(locks, pthread_mutex_clocklock, "GLIBC_2.30",
                    (pthread_mutex_t* mutex, clockid_t clock, const timespec* until),
                    take_lock<view_mutex>(hook, Patience::timed, mutex, clock, until))
GPUTRACE_HOOK(locks, pthread_mutex_unlock, (pthread_mutex_t* mutex), 
              gil::has(mutex) ? gil::unlock(hook, mutex) : release_lock<view_mutex>(hook, mutex))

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
// clang-format on

}  // namespace gputrace::interposers
