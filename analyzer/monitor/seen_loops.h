// What a thread's stack, and the source behind it, tell of the loop that it goes round.
#pragma once

#include "analyzer/read/observations.h"

namespace gputrace::monitor {

// Sets `lacks_source`, and the others then read none. `began` is when its program did, as a file's time.
void check_source(read::SeenThread& thread, uint64_t began);

// For one that spins or polls: the innermost loop outside the standard library.
void add_loop(read::SeenThread& thread);

// Only the loop that makes the timed wait itself: a function or a package in between may have more to do.
void add_ending_of_loop(read::SeenThread& thread);

// A server that forks for each client accepts in a loop that never ends. A rendezvous does not.
void add_first_contact(read::SeenThread& thread);

// A pool's supervisor wakes for as long as a result is unread, which is for ever if a callback is stuck.
void add_spin_of_pool(read::SeenThread& thread);

// NCCL's own threads poll the network for as long as an operation is pending, which in a hang is for ever.
void add_spin_of_nccl(read::SeenThread& thread);

}  // namespace gputrace::monitor
