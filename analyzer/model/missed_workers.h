// Whether a wait can be for a process that has died. In a long job, most deaths have nothing to do with it.
#pragma once

#include "analyzer/model/main_line.h"

namespace gputrace {

// Its own threads keep the connections, so nothing says who is at the other end.
bool waits_in_zeromq(const Run& run, ThreadId id);

bool could_be_missed(const Run& run, const MainLine& line, const LastWords& words, ThreadId waiter);

}  // namespace gputrace
