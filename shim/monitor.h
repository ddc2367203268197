// Starts the run's monitor on this host, where the program cannot see it.
#pragma once

#include <string_view>

namespace gputrace::shim {

// Cheap after the first call. Makes system calls and nothing else.
void want_monitor();

// Whether that is going to work for a run in this folder. For use before the recorder has started.
bool can_have_monitor(char* const* environment, std::string_view folder);

// The program may have made itself a subreaper.
void notice_adopting();

// The program has chosen who may trace it, and there is room for only one.
void yield_ptracer();

void restart_monitor_after_fork();

}  // namespace gputrace::shim
