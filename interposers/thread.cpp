#include <linux/seccomp.h>
#include <pthread.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <threads.h>

#include <cstdarg>
#include <type_traits>

#include "interposers/hook.h"
#include "shim/faults/headroom.h"
#include "shim/faults/refusals.h"
#include "shim/faults/signal_stacks.h"
#include "shim/faults/signals.h"
#include "shim/monitor.h"
#include "shim/system/fixed_string.h"
#include "shim/thread_life.h"

namespace gputrace::interposers {
namespace {

using shim::ThreadLife;

void* run_thread(void* data) {
    auto& life = *static_cast<ThreadLife*>(data);
    void* (*const routine)(void*) = life.routine;
    void* const argument = life.argument;
    life.offer_handle(pthread_self());
    shim::begin_created_thread(life);
    if (shim::current_thread != nullptr && !shim::settings.skips(shim::Part::signals))
        shim::give_signal_stack(shim::current_thread->index);
    return routine(argument);
}

bool starts_detached(const pthread_attr_t* attributes) {
    int state = PTHREAD_CREATE_JOINABLE;
    if (attributes != nullptr) pthread_attr_getdetachstate(attributes, &state);
    return state == PTHREAD_CREATE_DETACHED;
}

// Not pthread_getattr_default_np, which takes a lock and can allocate.
uint64_t stack_size(const pthread_attr_t* attributes) {
    void* address = nullptr;
    size_t size = 0;
    // Linking to it would tie the shim to glibc 2.34.
    static constinit Hook<int(const pthread_attr_t*, void**, size_t*)> get_stack{
        {"pthread_attr_getstack", shim::Part::threads}};
    if (attributes != nullptr) get_stack(attributes, &address, &size);
    if (size != 0) return size;
    rlimit limit{RLIM_INFINITY, RLIM_INFINITY};
    shim::kernel::call(SYS_prlimit64, 0, RLIMIT_STACK, 0, &limit);
    return limit.rlim_cur != RLIM_INFINITY ? limit.rlim_cur : 2 << 20;
}

using Routine = void* (*)(void*);

// thrd_create, as pthread_create. Its routine's int comes back in the register that a pointer would.
struct CreateInC11 {
    Hook<int(thrd_t*, thrd_start_t, void*)>& hook;

    GPUTRACE_INLINE int operator()(pthread_t* handle, const pthread_attr_t* /*none*/, Routine routine,
                                   void* argument) const {
        return hook(handle, reinterpret_cast<thrd_start_t>(reinterpret_cast<void*>(routine)), argument);
    }
};

template <class Function, class Real>
GPUTRACE_INLINE int create(Hook<Function>& hook, Real&& real, pthread_t* handle,
                           const pthread_attr_t* attributes, Routine routine, void* argument) {
    Call call(hook);
    if (!call) return real(handle, attributes, routine, argument);
    shim::want_monitor();
    shim::reserve_headroom();
    const uint64_t stack_bytes = stack_size(attributes);
    const bool detached = starts_detached(attributes);
    ThreadLife* life = ThreadLife::begin(call.thread().serial, call.stack(), call.stamp());
    if (life != nullptr) {
        life->routine = std::exchange(routine, run_thread);
        life->argument = std::exchange(argument, life);
        life->record().detached = detached ? 1 : 0;
    }
    const int result = call.forward([&] { return real(handle, attributes, routine, argument); });
    if (call.has_forked()) return result;
    call.thread().mark_ordering_point(shim::now());
    const pthread_t created = result == 0 && life != nullptr ? life->learn_handle(handle) : 0;
    if (life != nullptr && result != 0) life->cancel();
    if (life != nullptr && result == 0) {
        life->charge(call.time());
        shim::count_thread_stack(stack_bytes);
        life->reach(ThreadLife::kCreatorReturned | (detached ? ThreadLife::kJoinedOrDetached : 0),
                    shim::now());
    }
    call.finish(created, from_error_number(result));
    // With no attributes to be wrong, a shortage is the only way to fail.
    const int error = std::is_same_v<Real, CreateInC11> ? EAGAIN : result;
    if (result != 0)
        shim::record_refusal(call.thread(), GPUTRACE_THIS_FRAME,
                             {hook.name, format::Request::thread, error, stack_bytes});
    return result;
}

template <class Function, class... Rest>
GPUTRACE_INLINE int join(Hook<Function>& hook, Patience patience, pthread_t handle, Rest... rest) {
    Call call(hook);
    if (!call) return hook(handle, rest...);
    // First: once it is joined, the handle can be another thread's.
    ThreadLife* life = ThreadLife::find(handle);
    const auto real = [&] { return hook(handle, rest...); };
    const bool can_block = patience != Patience::none && handle != pthread_self();
    const int result =
        can_block ? call.block(WaitKind::thread, handle, wait_flags(patience), real) : call.forward(real);
    call.stamp();
    if (result == 0) call.thread().mark_ordering_point(call.time());
    if (result == 0 && life != nullptr && !call.has_forked()) life->join(call.thread().serial, call.time());
    call.finish(handle, from_error_number(result));
    return result;
}

template <class Function>
GPUTRACE_INLINE int detach(Hook<Function>& hook, pthread_t handle) {
    Call call(hook);
    if (!call) return hook(handle);
    ThreadLife* life = ThreadLife::find(handle);
    call.stamp();
    const int result = call.forward([&] { return hook(handle); });
    if (result == 0 && life != nullptr && !call.has_forked()) life->detach(call.time());
    call.finish(handle, from_error_number(result));
    return result;
}

template <class Function>
GPUTRACE_INLINE void exit_thread(Hook<Function>& hook, void* value) {
    if (Call call(hook); call) {
        call.stamp();
        call.finish(pthread_self(), {0, false});
    }
    shim::is_unwinding.store(true);
    hook(value);
}

// A thread's own variables lie at a fixed distance from its handle.
template <class Function>
int cancel(Hook<Function>& hook, pthread_t handle) {
    if (shim::is_recording() && ThreadLife::find(handle) != nullptr) {
        const uintptr_t distance = address_of(&shim::is_unwinding) - shim::arch::own_thread_handle();
        reinterpret_cast<std::atomic<bool>*>(handle + distance)->store(true);
    }
    return hook(handle);
}

template <class Function>
GPUTRACE_INLINE int set_name(Hook<Function>& hook, pthread_t handle, const char* name) {
    Call call(hook);
    if (!call) return hook(handle, name);
    call.stamp();
    const int result = call.forward([&] { return hook(handle, name); });
    if (ThreadLife* life = result == 0 ? ThreadLife::find(handle) : nullptr)
        shim::copy_text(life->record().name, name);
    call.finish(handle, from_error_number(result));
    return result;
}

}  // namespace

// The other way to name a thread, among much else. Variadic, so it has no row.
extern "C" [[gnu::visibility("default")]] int gputrace_prctl(int option, ...) asm("prctl");
extern "C" int gputrace_prctl(int option, ...) {
    static constinit Hook<void()> hook{{"prctl", shim::Part::threads}};
    unsigned long arguments[4];
    va_list rest;
    va_start(rest, option);
    for (unsigned long& argument : arguments) argument = va_arg(rest, unsigned long);
    va_end(rest);
    // A sandbox may kill the process for a system call that only the recorder makes, or for reading the cycle
    // counter.
    if ((option == PR_SET_SECCOMP && (arguments[0] == SECCOMP_MODE_STRICT || arguments[1] != 0)) ||
        (option == PR_SET_TSC && arguments[0] == PR_TSC_SIGSEGV)) {
        shim::stop_watching_signals();
        shim::stop_recording(format::Loss::sandboxed);
    }
    const int result = reinterpret_cast<decltype(&prctl)>(hook.real())(option, arguments[0], arguments[1],
                                                                       arguments[2], arguments[3]);
    if (option == PR_SET_PTRACER && result == 0) shim::yield_ptracer();
    if (option == PR_SET_CHILD_SUBREAPER && result == 0) shim::notice_adopting();
    if (option != PR_SET_NAME || result != 0) return result;
    if (Call call(hook); call) {
        shim::kernel::call(SYS_prctl, PR_GET_NAME, call.thread().record->name);
        call.stamp();
        call.finish(pthread_self(), {0, false});
    }
    return result;
}

// clang-format off
GPUTRACE_HOOK(threads, pthread_create,
              (pthread_t* handle, const pthread_attr_t* attributes, void* (*routine)(void*), void* argument),
              create(hook, hook, handle, attributes, routine, argument))
GPUTRACE_HOOK(threads, pthread_join, (pthread_t handle, void** value), join(hook, Patience::unlimited, handle, value))
GPUTRACE_HOOK(threads, pthread_tryjoin_np, (pthread_t handle, void** value), join(hook, Patience::none, handle, value))
GPUTRACE_HOOK(threads, pthread_timedjoin_np, (pthread_t handle, void** value, const timespec* until),
              join(hook, Patience::timed, handle, value, until))
GPUTRACE_HOOK_SINCE(threads, pthread_clockjoin_np, "GLIBC_2.31",
                    (pthread_t handle, void** value, clockid_t clock, const timespec* until),
                    join(hook, Patience::timed, handle, value, clock, until))
GPUTRACE_HOOK(threads, pthread_detach, (pthread_t handle), detach(hook, handle))
GPUTRACE_HOOK(threads, pthread_cancel, (pthread_t handle), cancel(hook, handle))
GPUTRACE_HOOK(threads, pthread_exit, (void* value), exit_thread(hook, value))
GPUTRACE_HOOK(threads, pthread_setname_np, (pthread_t handle, const char* name), set_name(hook, handle, name))
GPUTRACE_HOOK_SINCE(threads, thrd_create, "GLIBC_2.28", (thrd_t* handle, thrd_start_t routine, void* argument),
                    create(hook, CreateInC11{hook}, handle, nullptr,
                           reinterpret_cast<Routine>(reinterpret_cast<void*>(routine)), argument))
GPUTRACE_HOOK_SINCE(threads, thrd_join, "GLIBC_2.28", (thrd_t handle, int* value), join(hook, Patience::unlimited, handle, value))
GPUTRACE_HOOK_SINCE(threads, thrd_detach, "GLIBC_2.28", (thrd_t handle), detach(hook, handle))
// clang-format on

}  // namespace gputrace::interposers
