// Whether a wait can be for a process that has died. In a long job, most deaths have nothing to do with it.
#pragma once

#include "analyzer/model/main_line.h"

namespace gputrace {

// At a ZeroMQ socket, a message queue, a System V semaphore or an eventfd; or for a first contact. Nothing
// says who is to be at the other end.
bool waits_as_a_service_might(const Run& run, ThreadId id);

// The waiter ran that program and saw it end, and only then began to poll. That may be for something else.
bool was_over_before_poll(const Run& run, const Process& dead, ThreadId waiter);

bool is_known_as_no_pool_s(const Run& run, const Process& dead);

bool could_be_missed(const Run& run, const MainLine& line, const LastWords& words, ThreadId waiter);

}  // namespace gputrace
