#include "interposers/python/gil.h"

#include "interposers/python/frame_chain.h"

namespace gputrace::interposers::gil {

using format::GilState;

void notice_initialization(pthread_mutex_t* mutex, uintptr_t caller) {
    [[gnu::tls_model("initial-exec")]] static constinit thread_local uintptr_t previous = 0;
    const uintptr_t start = address_of(mutex) - offsetof(State, switch_mutex);
    const bool follows_first = std::exchange(previous, address_of(mutex)) == start + offsetof(State, mutex);
    // It lies in the runtime's own static data.
    if (follows_first && python::api.module.contains(start) &&
        reinterpret_cast<State*>(start)->interval != 0) {
        State* none = nullptr;
        state.compare_exchange_strong(none, reinterpret_cast<State*>(start));
    }
    if (follows_first && python::api.module.contains(caller) && !has(mutex)) is_the_only_one.store(false);
}

void note_waiting() {
    shim::Thread* thread = shim::enter_recorder(GPUTRACE_THIS_FRAME);
    if (thread == nullptr) return;
    if (thread->record->gil != GilState::waits) {
        thread->record->gil_stack = capture_stack(*thread, GPUTRACE_THIS_FRAME);
        thread->record->gil_since = shim::now();
        shim::commit(thread->record->gil, GilState::waits);
    }
    leave_recorder(*thread);
}

// Other code takes the mutex too, and changes nothing.
void note_outcome(const State& gil) {
    const bool is_locked = gil.is_locked != 0;
    if (python::api.minor_version >= 15) {
        if (is_locked && was_free) own_state = gil.last_holder;
        if (!is_locked && own_state != nullptr && !python::runs_code(own_state)) own_state = nullptr;
    }
    shim::Thread* thread = shim::enter_recorder(GPUTRACE_THIS_FRAME);
    if (thread == nullptr) return;
    const bool had_it = std::exchange(thread->holds_gil, is_locked && (was_free || thread->holds_gil));
    thread->paused_frames = had_it && !is_locked ? shim::Thread::kPaused : 0;
    if (had_it && !is_locked && thread->is_entering_python_lock) thread->gave_way = shim::now();
    shim::commit(thread->record->gil, thread->holds_gil ? GilState::holds : GilState::none);
    leave_recorder(*thread);
}

}  // namespace gputrace::interposers::gil
