// Threads that an uncaught exception has ended, as the cause of another's wait.
#pragma once

#include <functional>

#include "analyzer/diagnoses/finding.h"

namespace gputrace {

struct ThreadDeath {
    ThreadId thread;
    const Exception* exception;
};

// Latest first.
std::vector<ThreadDeath> thread_deaths(const Run& run, Time until = Time::max());

// `wait` is as tell_wait gives it, and `tie` follows the dead thread's name.
Finding explain_thread_death(const Run& run, const ThreadDeath& death, const std::string& wait,
                             std::string_view tie = "");

// For a sighted wait that only a thread of its own process could end, and that keeps no record of who used
// to: blames the one that died as the wait began, if any did.
std::optional<Finding> explain_by_dead_thread(
    const Run& run, ThreadId waiter, const std::string& wait,
    const std::function<bool(const Run&, const ThreadDeath&)>& could_have_fed_it);

}  // namespace gputrace
