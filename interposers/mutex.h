#pragma once

#include <pthread.h>
#include <threads.h>

#include "interposers/locking.h"

namespace gputrace::interposers {

// glibc's mtx_t is a pthread_mutex_t. Its C11 functions call those of pthreads past the hooks, and return
// codes of their own, of which success is 0 too.
static_assert(sizeof(mtx_t) == sizeof(pthread_mutex_t) && thrd_success == 0);

GPUTRACE_INLINE LockView view_mutex(void* object) {
    const auto* mutex = static_cast<pthread_mutex_t*>(object);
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

}  // namespace gputrace::interposers
