// Stands between the kernel and the program for the signals of a crash. The kernel has our handler, with
// the program's flags and mask, and the program sees only what it set.
#pragma once

#include <csignal>

#include "shim/system/arch.h"

namespace gputrace::shim {

constexpr bool is_crash_signal(int signal) {
    return signal == SIGSEGV || signal == SIGBUS || signal == SIGABRT || signal == SIGFPE || signal == SIGILL;
}

void watch_signals();

// Gives the kernel the program's own actions.
void stop_watching_signals();

void restart_signals_after_fork();

// sigaction, for a crash signal.
int exchange_action(int signal, const struct sigaction* action, struct sigaction* previous);

// Around a call of libc's that sets an action past exchange_action.
void begin_direct_change(int signal);
void end_direct_change(int signal);

// A default action needs no stack, but our handler does. So it steps aside if a handler of the program's is
// about to end the process from a small signal stack.
void before_raising(int signal, bool unblocks_it);

// A handler that jumps out has dealt with its fault, and ends any direct change. One that exits with a
// failure has not dealt with it.
void note_jump_from_handler();
void note_exit_from_handler(const arch::Frame* frame);

}  // namespace gputrace::shim
