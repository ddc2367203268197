#include <pthread.h>

#include "interposers/hook.h"
#include "shim/containers/hash_index.h"
#include "shim/wakers.h"

namespace gputrace::interposers {
namespace {

// How glibc has laid out pthread_barrier_t since 2.23.
struct [[gnu::may_alias]] Layout {
    uint32_t arrived;
    uint32_t round;
    uint32_t count;
    int32_t is_shared;
};

void note_arrival(shim::Thread& thread, const pthread_barrier_t* barrier) {
    const auto& layout = *reinterpret_cast<const Layout*>(barrier);
    format::ThreadRecord& record = *thread.record;
    const bool is_regular = (record.barriers == 0 || record.team == layout.count) && layout.is_shared == 0 &&
                            !thread.holds.may_hold_any();
    record.team = is_regular ? layout.count : 0;
    record.barriers |= 1U << shim::hash_of(address_of(barrier)) % 32;
    ++record.arrivals;
}

// Whoever came to an earlier barrier at this address is nothing to the new one.
template <class Function, class... Rest>
GPUTRACE_INLINE int make_barrier(Hook<Function>& hook, pthread_barrier_t* barrier, Rest... rest) {
    Call call(hook);
    if (!call) return hook(barrier, rest...);
    shim::note_signal(call, format::SignalKind::checked, address_of(barrier), call.stamp());
    const int result = call.forward([&] { return hook(barrier, rest...); });
    call.finish(address_of(barrier), from_error_number(result));
    return result;
}

template <class Function>
GPUTRACE_INLINE int wait_at_barrier(Hook<Function>& hook, pthread_barrier_t* barrier) {
    Call call(hook);
    if (!call) return hook(barrier);
    shim::note_signal(call, format::SignalKind::signalled, address_of(barrier), call.stamp());
    note_arrival(call.thread(), barrier);
    const int result = call.block(WaitKind::barrier, address_of(barrier), 0, [&] { return hook(barrier); });
    call.finish(address_of(barrier), {result, result != 0 && result != PTHREAD_BARRIER_SERIAL_THREAD});
    return result;
}

}  // namespace

// clang-format off
GPUTRACE_HOOK(locks, pthread_barrier_init,
              (pthread_barrier_t* barrier, const pthread_barrierattr_t* attributes, unsigned count),
              make_barrier(hook, barrier, attributes, count))
GPUTRACE_HOOK(locks, pthread_barrier_destroy, (pthread_barrier_t* barrier),
              log_only(hook, address_of(barrier), from_error_number, [&] { return hook(barrier); }))
GPUTRACE_HOOK(locks, pthread_barrier_wait, (pthread_barrier_t* barrier), wait_at_barrier(hook, barrier))
// clang-format on

}  // namespace gputrace::interposers
