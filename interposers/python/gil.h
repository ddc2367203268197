// The GIL is a flag behind a mutex and a condition variable of its own. Its holder holds no pthread lock,
// and its waiters wake every 5 ms. So those calls are folded into one state per thread: holds, or waits.
#pragma once

#include <pthread.h>

#include "interposers/hook.h"

namespace gputrace::interposers::gil {

// struct _gil_runtime_state, from 3.9 to 3.15.
struct State {
    unsigned long interval;
    void* last_holder;
    int is_locked;
    unsigned long switches;
    pthread_cond_t condition;
    pthread_mutex_t mutex;
    pthread_cond_t switch_condition;
    pthread_mutex_t switch_mutex;
};

// The main interpreter's. Relaxed: it is set before the interpreter has a second thread.
inline constinit std::atomic<State*> state{};

// False once a subinterpreter has a GIL of its own, and in a free-threaded build, whose GIL comes and goes.
// Relaxed: whoever runs that interpreter has been handed it since.
inline constinit std::atomic<bool> is_the_only_one{true};

// Whether the GIL was free when this thread last got its mutex.
[[gnu::tls_model("initial-exec")]] inline constinit thread_local bool was_free = false;

// From 3.15: the thread state with which this thread last took the GIL. Once it has let go, only a state that
// is in the middle of some code is kept, since any other may be freed.
[[gnu::tls_model("initial-exec")]] inline constinit thread_local void* own_state = nullptr;

inline bool has(const void* object) {
    return address_of(object) - address_of(state.load(std::memory_order_relaxed)) < sizeof(State);
}

// The interpreter initializes the two mutexes in a row, which is how the GIL is found.
void notice_initialization(pthread_mutex_t* mutex, uintptr_t caller);

void note_waiting();
void note_outcome(const State& gil);

template <class Function, class Object, class... Rest>
GPUTRACE_INLINE int pass(Hook<Function>& hook, Object* object, Rest... rest) {
    if (!shim::settings.logs_gil_calls) return hook(object, rest...);
    return log_only(hook, address_of(object), from_error_number, [&] { return hook(object, rest...); });
}

// `is_locked` is only read under the mutex.
template <class Function>
GPUTRACE_INLINE int lock(Hook<Function>& hook, pthread_mutex_t* mutex) {
    const int result = pass(hook, mutex);
    const State* gil = state.load(std::memory_order_relaxed);
    if (mutex == &gil->mutex) was_free = gil->is_locked == 0;
    return result;
}

template <class Function>
GPUTRACE_INLINE int unlock(Hook<Function>& hook, pthread_mutex_t* mutex) {
    const State* gil = state.load(std::memory_order_relaxed);
    if (mutex == &gil->mutex) note_outcome(*gil);
    return pass(hook, mutex);
}

template <class Function, class... Rest>
GPUTRACE_INLINE int wait(Hook<Function>& hook, pthread_cond_t* condition, Rest... rest) {
    const State* gil = state.load(std::memory_order_relaxed);
    if (condition != &gil->condition) return pass(hook, condition, rest...);
    note_waiting();
    const int result = pass(hook, condition, rest...);
    was_free = gil->is_locked == 0;
    return result;
}

}  // namespace gputrace::interposers::gil
