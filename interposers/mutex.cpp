#include "interposers/mutex.h"

#include "interposers/python/gil.h"

namespace gputrace::interposers {
namespace {

// Nearly all mutexes are of the default kind, free when they are asked for, and released in order. That case
// has code of its own, in which most of what the recorder asks is constant. The others start again.
GPUTRACE_INLINE bool is_default(const pthread_mutex_t* mutex) {
    // glibc sets this bit in a mutex of the type NORMAL, which is no different.
    constexpr int kNoElision = 512;
    return (__atomic_load_n(&mutex->__data.__kind, __ATOMIC_RELAXED) & ~kNoElision) == 0;
}

template <class Function>
[[gnu::noinline]] int lock_any(Hook<Function>& hook, pthread_mutex_t* mutex) {
    return take_lock<view_mutex>(hook, Patience::unlimited, mutex);
}

template <class Function>
[[gnu::noinline]] int unlock_any(Hook<Function>& hook, pthread_mutex_t* mutex) {
    return release_lock<view_mutex>(hook, mutex);
}

template <class Function>
[[gnu::noinline]] int lock_gil(Hook<Function>& hook, pthread_mutex_t* mutex) {
    return gil::lock(hook, mutex);
}

template <class Function>
[[gnu::noinline]] int unlock_gil(Hook<Function>& hook, pthread_mutex_t* mutex) {
    return gil::unlock(hook, mutex);
}

template <class Function>
GPUTRACE_INLINE int lock(Hook<Function>& hook, pthread_mutex_t* mutex) {
    if (gil::has(mutex) || !is_default(mutex)) [[unlikely]] {
        return gil::has(mutex) ? lock_gil(hook, mutex) : lock_any(hook, mutex);
    }
    Call call(hook);
    if (!call) return hook(mutex);
    shim::Thread& thread = call.thread();
    if (thread.stacks.covers(address_of(mutex)) ||
        __atomic_load_n(&mutex->__data.__lock, __ATOMIC_RELAXED) != 0) [[unlikely]] {
        call.give_up();
        return lock_any(hook, mutex);
    }
    const LockUse use = use_of({address_of(mutex), LockKind::mutex}, call);
    thread.holds.set_in_flight(use);
    const int result = wait_for_lock(call, use, Patience::unlimited, false, 0, [&] { return hook(mutex); });
    if (result == 0) [[likely]] {
        record_hold(call, use, Patience::unlimited);
    }
    thread.holds.clear_in_flight();
    call.finish(use.address, from_error_number(result));
    return result;
}

template <class Function>
GPUTRACE_INLINE int unlock(Hook<Function>& hook, pthread_mutex_t* mutex) {
    if (gil::has(mutex) || !is_default(mutex)) [[unlikely]] {
        return gil::has(mutex) ? unlock_gil(hook, mutex) : unlock_any(hook, mutex);
    }
    Call call(hook);
    if (!call) return hook(mutex);
    if (!call.thread().holds.remove_latest(address_of(mutex))) [[unlikely]] {
        call.give_up();
        return unlock_any(hook, mutex);
    }
    call.stamp();
    const int result = call.forward([&] { return hook(mutex); });
    call.thread().holds.clear_in_flight();
    call.finish(address_of(mutex), from_error_number(result));
    return result;
}

template <class Function>
GPUTRACE_INLINE int initialize(Hook<Function>& hook, pthread_mutex_t* mutex,
                               const pthread_mutexattr_t* attributes) {
    const int result = renew_lock(hook, mutex, attributes);
    gil::notice_initialization(mutex, address_of(__builtin_return_address(0)));
    return result;
}

}  // namespace

// clang-format off
GPUTRACE_HOOK(locks, pthread_mutex_init, (pthread_mutex_t* mutex, const pthread_mutexattr_t* attributes),
              initialize(hook, mutex, attributes))
GPUTRACE_HOOK(locks, pthread_mutex_destroy, (pthread_mutex_t* mutex), renew_lock(hook, mutex))
GPUTRACE_HOOK(locks, pthread_mutex_lock, (pthread_mutex_t* mutex), lock(hook, mutex))
GPUTRACE_HOOK(locks, pthread_mutex_trylock, (pthread_mutex_t* mutex),
              take_lock<view_mutex>(hook, Patience::none, mutex))
GPUTRACE_HOOK(locks, pthread_mutex_timedlock, (pthread_mutex_t* mutex, const timespec* until),
              take_lock<view_mutex>(hook, Patience::timed, mutex, until))
GPUTRACE_HOOK_SINCE(locks, pthread_mutex_clocklock, "GLIBC_2.30",
                    (pthread_mutex_t* mutex, clockid_t clock, const timespec* until),
                    take_lock<view_mutex>(hook, Patience::timed, mutex, clock, until))
GPUTRACE_HOOK(locks, pthread_mutex_unlock, (pthread_mutex_t* mutex), unlock(hook, mutex))
GPUTRACE_HOOK_SINCE(locks, mtx_init, "GLIBC_2.28", (mtx_t* mutex, int type), renew_lock(hook, mutex, type))
GPUTRACE_HOOK_SINCE(locks, mtx_lock, "GLIBC_2.28", (mtx_t* mutex), take_lock<view_mutex>(hook, Patience::unlimited, mutex))
GPUTRACE_HOOK_SINCE(locks, mtx_trylock, "GLIBC_2.28", (mtx_t* mutex), take_lock<view_mutex>(hook, Patience::none, mutex))
GPUTRACE_HOOK_SINCE(locks, mtx_timedlock, "GLIBC_2.28", (mtx_t* mutex, const timespec* until),
                    take_lock<view_mutex>(hook, Patience::timed, mutex, until))
GPUTRACE_HOOK_SINCE(locks, mtx_unlock, "GLIBC_2.28", (mtx_t* mutex), release_lock<view_mutex>(hook, mutex))
// clang-format on

}  // namespace gputrace::interposers
