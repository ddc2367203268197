// A stack overflow can be handled only on another stack. Each thread has one of ours for as long as the
// program gives it none.
#pragma once

#include <csignal>
#include <cstdint>

namespace gputrace::shim {

// To the calling thread. `index` is its Thread's, or 0 for the main thread.
void give_signal_stack(uint32_t index);

// After a sigaltstack that succeeded: hides ours in what it returned, and puts ours back if it left none.
void after_sigaltstack(const stack_t* given, stack_t* previous);

// Below the caller, or SIZE_MAX if it is not on one.
size_t room_on_signal_stack();

}  // namespace gputrace::shim
