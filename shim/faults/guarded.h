// Runs code in a process that is damaged, from a signal stack that may have little room left.
#pragma once

namespace gputrace::shim {

// On a stack of its own. A fault ends only `work`. One thread at a time, with all its signals blocked.
void run_guarded(void (*work)(void*), void* argument);

template <class Work>
void run_guarded(Work work) {
    run_guarded([](void* argument) { (*static_cast<Work*>(argument))(); }, &work);
}

// For a fault's handler. Does not return if this thread is inside run_guarded.
void escape_if_guarded();

}  // namespace gputrace::shim
