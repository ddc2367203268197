// Who has the places of a counting semaphore that a thread waits for, and whether they will come back.
#pragma once

#include "analyzer/model/main_line.h"

namespace gputrace {

// Largest first. None if the semaphore passes from thread to thread, or is part of a queue.
std::vector<const Places*> kept_places(const Run& run, const MainLine& line, ThreadId waiter);

// Whether there are any, and it is for their takers to give them back. A signal handler or an untraced
// process may be what posts a semaphore.
bool awaits_a_keeper(const Run& run, const MainLine& line, ThreadId waiter);

// Those of them that will never be given back, if they are why it waits.
std::vector<const Places*> leaked_places(const Run& run, const MainLine& line, ThreadId waiter);

}  // namespace gputrace
