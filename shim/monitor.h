// Starts the run's monitor on this host, where the program cannot see it.
#pragma once

namespace gputrace::shim {

// Cheap after the first call. Makes system calls and nothing else.
void want_monitor();

// The program has chosen who may trace it, and there is room for only one.
void yield_ptracer();

void restart_monitor_after_fork();

}  // namespace gputrace::shim
