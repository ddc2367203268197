// A cell of a Jupyter notebook is a job of its own. The server, the other kernels and the kernel's own
// threads go on talking to each other, and have no part in what it waits for.
#pragma once

#include "analyzer/model/run.h"

namespace gputrace {

// For the stack of any thread but a main one.
bool is_kernel_s_own(const Stack& stack);

// The first kernel whose cell has got nowhere. Those that just sleep or wait for input come last.
std::optional<ProcessId> stuck_kernel(const Run& run);

// Whether the thread is neither the cell's, nor of a process that the kernel has started.
bool is_around_the_cell(const Run& run, ProcessId kernel, ThreadId thread);

}  // namespace gputrace
