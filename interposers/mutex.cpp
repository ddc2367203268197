#include "interposers/mutex.h"

#include "interposers/python/gil.h"

namespace gputrace::interposers {
namespace {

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
// clang-format on

}  // namespace gputrace::interposers
