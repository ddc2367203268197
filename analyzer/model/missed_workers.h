// Whether a wait can be for a process that has died. In a long job, most deaths have nothing to do with it.
#pragma once

#include "analyzer/model/main_line.h"

namespace gputrace {

// At a ZeroMQ socket, or for a first contact. Nothing says who is to be at the other end.
bool waits_as_a_service_might(const Run& run, ThreadId id);

bool could_be_missed(const Run& run, const MainLine& line, const LastWords& words, ThreadId waiter);

}  // namespace gputrace
