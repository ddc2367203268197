// All that the monitor knows of the processor: x86-64's registers and a few of its instructions.
#pragma once

#include <csignal>
#include <optional>
#include <vector>

#include "analyzer/monitor/proc.h"
#include "analyzer/monitor/remote.h"

namespace gputrace::monitor {

// A thread at one instant.
struct Moment {
    uint64_t program_counter = 0;
    uint64_t stack_pointer = 0;
    std::vector<uint64_t> registers;  // by DWARF number; empty for a thread that was not stopped
    std::vector<uint64_t> vectors;
    std::vector<uint64_t> stack;          // from the stack pointer up
    bool is_yielding = false;             // at a pause instruction, or in sched_yield
    std::optional<siginfo_t> fault = {};  // of that instruction, and about to be handled
};

Moment moment_of_blocked(const Remote& memory, const SystemCall& call);

// Stops a running thread for as long as it takes to copy that. If the thread does not stop in time, it is let
// go when the calling process ends, which must then be at once: see has_pending_stop().
std::optional<Moment> stop_briefly(const Remote& memory, Task task);
bool has_pending_stop();

// Whether the code at `address`, or the byte after it, is what a signal handler returns to.
bool is_signal_return(const Remote& memory, uint64_t address);

// From the frame that the kernel made, above `stack_pointer`, when a signal struck the code at `address`.
std::optional<siginfo_t> signal_that_struck(const Remote& memory, uint64_t stack_pointer, uint64_t address);

// The kernel does not show a blocked thread's frame pointer. This guesses that of the function at `address`,
// whose stack pointer is given, from its prologue and from what looks like a frame on the stack.
std::vector<uint64_t> guess_frame_pointers(const Remote& memory, uint64_t address, uint64_t stack_pointer);

}  // namespace gputrace::monitor
