#include <pthread.h>

#include "interposers/locking.h"

namespace gputrace::interposers {
namespace {

template <LockMode Mode>
GPUTRACE_INLINE LockView view_rwlock(pthread_rwlock_t* lock) {
    // __readers since glibc 2.25: a writer has or wants the lock, and the readers are counted above that.
    constexpr unsigned kWritePhase = 1;
    constexpr unsigned kWriter = 2;
    constexpr unsigned kReaderShift = 3;
    const unsigned state = __atomic_load_n(&lock->__data.__readers, __ATOMIC_RELAXED);
    // glibc ignores PTHREAD_RWLOCK_PREFER_WRITER_NP.
    const bool prefers_writers = lock->__data.__flags == PTHREAD_RWLOCK_PREFER_WRITER_NONRECURSIVE_NP;
    const bool has_writer = (state & kWriter) != 0;
    const int32_t owner = __atomic_load_n(&lock->__data.__cur_writer, __ATOMIC_RELAXED);
    return {
        .address = address_of(lock),
        .kind = LockKind::rwlock,
        .mode = Mode,
        .flags = uint8_t(prefers_writers ? format::kPrefersWriters : 0),
        .may_be_shared = lock->__data.__shared != 0,
        .is_busy = Mode == LockMode::read ? has_writer && (prefers_writers || (state & kWritePhase) != 0)
                                          : has_writer || state >> kReaderShift != 0,
        .checks_owner = owner != 0,
        .owner = owner,
    };
}

constexpr auto kForReading = view_rwlock<LockMode::read>;
constexpr auto kForWriting = view_rwlock<LockMode::exclusive>;

}  // namespace

// clang-format off
GPUTRACE_HOOK(locks, pthread_rwlock_init, (pthread_rwlock_t* lock, const pthread_rwlockattr_t* attributes),
              renew_lock(hook, lock, attributes))
GPUTRACE_HOOK(locks, pthread_rwlock_destroy, (pthread_rwlock_t* lock), renew_lock(hook, lock))
GPUTRACE_HOOK(locks, pthread_rwlock_rdlock, (pthread_rwlock_t* lock),
              take_lock<kForReading>(hook, Patience::unlimited, lock))
GPUTRACE_HOOK(locks, pthread_rwlock_wrlock, (pthread_rwlock_t* lock),
              take_lock<kForWriting>(hook, Patience::unlimited, lock))
GPUTRACE_HOOK(locks, pthread_rwlock_tryrdlock, (pthread_rwlock_t* lock), take_lock<kForReading>(hook, Patience::none, lock))
GPUTRACE_HOOK(locks, pthread_rwlock_trywrlock, (pthread_rwlock_t* lock), take_lock<kForWriting>(hook, Patience::none, lock))
GPUTRACE_HOOK(locks, pthread_rwlock_timedrdlock, (pthread_rwlock_t* lock, const timespec* until),
              take_lock<kForReading>(hook, Patience::timed, lock, until))
GPUTRACE_HOOK(locks, pthread_rwlock_timedwrlock, (pthread_rwlock_t* lock, const timespec* until),
              take_lock<kForWriting>(hook, Patience::timed, lock, until))
GPUTRACE_HOOK_SINCE(locks, pthread_rwlock_clockrdlock, "GLIBC_2.30",
                    (pthread_rwlock_t* lock, clockid_t clock, const timespec* until),
                    take_lock<kForReading>(hook, Patience::timed, lock, clock, until))
GPUTRACE_HOOK_SINCE(locks, pthread_rwlock_clockwrlock, "GLIBC_2.30",
                    (pthread_rwlock_t* lock, clockid_t clock, const timespec* until),
                    take_lock<kForWriting>(hook, Patience::timed, lock, clock, until))
GPUTRACE_HOOK(locks, pthread_rwlock_unlock, (pthread_rwlock_t* lock), release_lock<kForWriting>(hook, lock))
// clang-format on

}  // namespace gputrace::interposers
