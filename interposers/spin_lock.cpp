#include <pthread.h>

#include "interposers/locking.h"

namespace gputrace::interposers {
namespace {

// A spin lock does not say whether it is shared. Once the program has made one that is, any may be.
std::atomic<bool> some_are_shared;

GPUTRACE_INLINE LockView view_spin_lock(pthread_spinlock_t* lock) {
    return {
        .address = address_of(lock),
        .kind = LockKind::spin_lock,
        .may_be_shared = some_are_shared.load(std::memory_order_relaxed),
        .is_busy = shim::arch::spin_lock_is_taken(lock),
    };
}

template <class Function>
GPUTRACE_INLINE int initialize(Hook<Function>& hook, pthread_spinlock_t* lock, int shared) {
    if (shared != PTHREAD_PROCESS_PRIVATE) some_are_shared.store(true, std::memory_order_relaxed);
    return renew_lock(hook, lock, shared);
}

}  // namespace

// clang-format off
GPUTRACE_HOOK(locks, pthread_spin_init, (pthread_spinlock_t* lock, int shared), initialize(hook, lock, shared))
GPUTRACE_HOOK(locks, pthread_spin_destroy, (pthread_spinlock_t* lock), renew_lock(hook, lock))
GPUTRACE_HOOK(locks, pthread_spin_lock, (pthread_spinlock_t* lock),
              take_lock<view_spin_lock>(hook, Patience::unlimited, lock))
GPUTRACE_HOOK(locks, pthread_spin_trylock, (pthread_spinlock_t* lock), take_lock<view_spin_lock>(hook, Patience::none, lock))
GPUTRACE_HOOK(locks, pthread_spin_unlock, (pthread_spinlock_t* lock), release_lock<view_spin_lock>(hook, lock))
// clang-format on

}  // namespace gputrace::interposers
