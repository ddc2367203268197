// A semaphore counts as a lock, and has a holder, until it shows that it is none: it starts at another
// value than 1, is still positive after being taken, or is posted by a thread that did not take it.
#include <fcntl.h>
#include <semaphore.h>

#include <cstdarg>
#include <cstring>

#include "interposers/lock_or_signal.h"
#include "interposers/python/interpreter.h"
#include "shim/faults/refusals.h"
#include "shim/places.h"
#include "shim/system/fixed_string.h"
#include "shim/wakers.h"

namespace gputrace::interposers {
namespace {

constexpr auto kRelaxed = std::memory_order_relaxed;

// How glibc has laid out sem_t on 64-bit systems since 2.21.
struct [[gnu::may_alias]] Layout {
    uint32_t value;
    uint32_t waiters;
    int32_t is_shared;
};

uint32_t value_of(sem_t* semaphore) {
    return __atomic_load_n(&reinterpret_cast<Layout*>(semaphore)->value, __ATOMIC_RELAXED);
}

KnownLock* know(sem_t* semaphore) {
    return shim::know_lock(address_of(semaphore), reinterpret_cast<Layout*>(semaphore)->is_shared != 0,
                           shim::Lifetime::hooked);
}

LockUse use_of(sem_t* semaphore, const KnownLock* known, format::StackId stack) {
    return use_of_known(address_of(semaphore), LockKind::semaphore, known, stack);
}

template <class Function, class... Rest>
GPUTRACE_INLINE int take(Hook<Function>& hook, Patience patience, sem_t* semaphore, Rest... rest) {
    Call call(hook);
    if (!call) return hook(semaphore, rest...);
    KnownLock* known = know(semaphore);
    const bool is_python_s = std::exchange(call.thread().is_entering_python_lock, false);
    if (is_python_s && known != nullptr) rule_out_as_lock(*known);
    LockUse use = use_of(semaphore, known, call.stack());
    if (patience == Patience::none) use.flags |= format::kByTrying;
    if ((use.flags & format::kNotALock) == 0) call.thread().holds.set_in_flight(use);
    const int result = wait_for_lock(call, use, patience, value_of(semaphore) == 0, 0,
                                     [&] { return hook(semaphore, rest...); });
    const Outcome outcome = from_errno(result);
    if (known != nullptr && known->id.load(kRelaxed) == use.id && !known->has(format::kNotALock)) {
        if (result == 0)
            value_of(semaphore) != 0 ? rule_out_as_lock(*known) : record_taking(call, *known, use, patience);
        if (call.elapsed() != 0 && known->has(format::kUsedAsLock))
            shim::note_contention(use, call.elapsed());
    }
    if (result == 0 && !is_python_s && known != nullptr && known->id.load(kRelaxed) == use.id &&
        known->has(format::kNotALock))
        shim::note_place_taken(call, *known);
    call.thread().holds.clear_in_flight();
    call.finish(use.address, outcome);
    return result;
}

template <class Function>
[[gnu::noinline]] int try_to_take(Hook<Function>& hook, sem_t* semaphore) {
    return take(hook, Patience::none, semaphore);
}

template <class Function>
[[gnu::noinline]] int post(Hook<Function>& hook, sem_t* semaphore) {
    Call call(hook);
    if (!call) {
        // From a signal handler that interrupted the recorder. A hold must not be left standing.
        KnownLock* known = shim::is_recording() ? shim::find_lock(address_of(semaphore)) : nullptr;
        if (known != nullptr) {
            rule_out_as_lock(*known);
            shim::note_hand_over(*known);
        }
        return hook(semaphore);
    }
    // All before the real call: the thread that it wakes may destroy the semaphore at once.
    KnownLock* known = know(semaphore);
    if (known != nullptr) record_release(call, *known);
    call.stamp();
    if (!std::exchange(call.thread().is_entering_python_lock, false) && known != nullptr &&
        known->has(format::kNotALock)) {
        shim::note_signal(call, format::SignalKind::signalled, uint64_t(known->id.load(kRelaxed)),
                          call.time());
        shim::note_place_given(call, *known);
    }
    const int result = call.forward([&] { return hook(semaphore); });
    call.thread().holds.clear_in_flight();
    call.finish(address_of(semaphore), from_errno(result));
    return result;
}

// Up to Python 3.12 each lock is a semaphore inside. The lock's hook has the event, so a call that cannot
// wait is only counted, unless GPUTRACE_EVENTS=all.
GPUTRACE_INLINE bool is_inside_python_lock() {
    const shim::Thread* thread = shim::current_thread;
    return thread != nullptr && thread->is_entering_python_lock && !shim::settings.logs_gil_calls;
}

template <class Function>
GPUTRACE_INLINE int pass_for_python(Hook<Function>& hook, sem_t* semaphore) {
    shim::Thread& thread = *shim::current_thread;
    const int result = hook(semaphore);
    // After a failure it may wait, on the same semaphore.
    thread.is_entering_python_lock = result != 0;
    Call::count_only(hook, thread, result != 0);
    return result;
}

// Up to 3.12, SimpleQueue.get waits for ever if its timeout runs out during its first try of the queue's
// semaphore. So that try must be quick: no stack, no event and no hold.
bool is_signal_of_interpreter(const sem_t* semaphore, uintptr_t caller) {
    if (!shim::is_recording() || shim::settings.logs_gil_calls || !python::api.module.contains(caller))
        return false;
    const KnownLock* known = shim::find_lock(address_of(semaphore));
    return known != nullptr && known->has(format::kNotALock) && !is_shared(known->id.load(kRelaxed)) &&
           shim::current_thread != nullptr;
}

template <class Function>
GPUTRACE_INLINE int try_without_waiting(Hook<Function>& hook, sem_t* semaphore, uintptr_t caller) {
    if (is_inside_python_lock()) return pass_for_python(hook, semaphore);
    if (!is_signal_of_interpreter(semaphore, caller)) return try_to_take(hook, semaphore);
    const int result = hook(semaphore);
    Call::count_only(hook, *shim::current_thread, result != 0);
    return result;
}

bool is_made_for_a_simple_queue(format::StackId stack) {
    const shim::Module* maker = shim::module_in(stack, 1);
    return maker != nullptr && maker->is_simple_queue;
}

template <class Function>
GPUTRACE_INLINE int initialize(Hook<Function>& hook, sem_t* semaphore, int shared, unsigned value) {
    Call call(hook);
    if (!call) return hook(semaphore, shared, value);
    call.stamp();
    const int result = call.forward([&] { return hook(semaphore, shared, value); });
    if (result == 0) {
        shim::forget_lock(address_of(semaphore));
        const bool may_be_lock = value == 1 && !is_made_for_a_simple_queue(call.stack());
        if (KnownLock* known = may_be_lock ? nullptr : know(semaphore))
            learn_about(*known, format::kNotALock);
    }
    call.finish(address_of(semaphore), from_errno(result));
    return result;
}

// Destroying or closing.
template <class Function>
GPUTRACE_INLINE int retire(Hook<Function>& hook, sem_t* semaphore) {
    // First, since another thread can be given the address as soon as it is unmapped.
    if (shim::is_recording()) shim::forget_lock(address_of(semaphore));
    return log_only(hook, address_of(semaphore), from_errno, [&] { return hook(semaphore); });
}

template <class Function>
GPUTRACE_INLINE int close_named(Hook<Function>& hook, sem_t* semaphore) {
    const int result = retire(hook, semaphore);
    shim::forget_mappings(address_of(semaphore), address_of(semaphore) + 1);
    return result;
}

void record_opening(sem_t* semaphore, std::string_view name, format::StackId stack, bool starts_as_no_lock) {
    shim::FixedString<288> file;
    std::string_view bare = name;
    while (bare.starts_with('/')) bare.remove_prefix(1);
    file << "/dev/shm/sem." << bare;
    KnownLock* known = shim::know_named_lock(address_of(semaphore), name, file.c_str());
    if (known != nullptr) note_origin(*known, stack);
    if (known != nullptr && starts_as_no_lock) learn_about(*known, format::kNotALock);
}

}  // namespace

// Variadic, so it has no row.
extern "C" [[gnu::visibility("default")]] sem_t* gputrace_sem_open(const char* name, int flags,
                                                                   ...) asm("sem_open");
extern "C" sem_t* gputrace_sem_open(const char* name, int flags, ...) {
    static constinit Hook<void()> hook{{"sem_open", shim::Part::semaphores}};
    mode_t mode = 0;
    unsigned value = 1;
    if ((flags & O_CREAT) != 0) {
        va_list rest;
        va_start(rest, flags);
        mode = va_arg(rest, mode_t);
        value = va_arg(rest, unsigned);
        va_end(rest);
    }
    const auto real = [&] {
        return reinterpret_cast<decltype(&sem_open)>(hook.real())(name, flags, mode, value);
    };
    Call call(hook);
    if (!call) return real();
    sem_t* semaphore = call.forward(real);
    call.stamp();
    // Without O_EXCL it may have existed, and then `value` meant nothing.
    if (semaphore != SEM_FAILED)
        record_opening(semaphore, name, call.stack(),
                       value != 1 && ((flags & O_EXCL) != 0 || value_of(semaphore) != 1));
    call.finish(address_of(semaphore), from_errno(semaphore == SEM_FAILED ? -1 : 0));
    if (semaphore == SEM_FAILED) {
        const auto request = errno == ENOSPC ? format::Request::shared_memory : format::Request::descriptor;
        shim::record_refusal(call.thread(), GPUTRACE_THIS_FRAME, {hook.name, request, errno});
    }
    return semaphore;
}

// clang-format off
GPUTRACE_HOOK(semaphores, sem_init, (sem_t* semaphore, int shared, unsigned value), initialize(hook, semaphore, shared, value))
GPUTRACE_HOOK(semaphores, sem_destroy, (sem_t* semaphore), retire(hook, semaphore))
GPUTRACE_HOOK(semaphores, sem_close, (sem_t* semaphore), close_named(hook, semaphore))
GPUTRACE_HOOK(semaphores, sem_unlink, (const char* name), log_only(hook, 0, from_errno, [&] { return hook(name); }))
GPUTRACE_HOOK(semaphores, sem_wait, (sem_t* semaphore), take(hook, Patience::unlimited, semaphore))
GPUTRACE_HOOK(semaphores, sem_trywait, (sem_t* semaphore),
              try_without_waiting(hook, semaphore, address_of(__builtin_return_address(0))))
GPUTRACE_HOOK(semaphores, sem_timedwait, (sem_t* semaphore, const timespec* until), take(hook, Patience::timed, semaphore, until))
GPUTRACE_HOOK_SINCE(semaphores, sem_clockwait, "GLIBC_2.30", (sem_t* semaphore, clockid_t clock, const timespec* until),
                    take(hook, Patience::timed, semaphore, clock, until))
GPUTRACE_HOOK(semaphores, sem_post, (sem_t* semaphore),
              is_inside_python_lock() && value_of(semaphore) == 0 ? pass_for_python(hook, semaphore) : post(hook, semaphore))
// clang-format on

}  // namespace gputrace::interposers
