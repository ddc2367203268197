// Which process is which rank.
#pragma once

#include <deque>

#include "analyzer/model/communicators.h"

namespace gputrace {

// By the launcher's variables, by NCCL's largest communicator, or else by who is inside a collective call.
// Sets the ranks' numbers, processes and threads, and the members' ranks in the job.
Ranks number_ranks(const Run& run, std::deque<Communicator>& communicators);

// Threads and processes that were started as these were, by the same parent and from the same place, in the
// order of starting. It includes these.
std::vector<ThreadId> with_siblings(const Run& run, const std::vector<ThreadId>& threads);

}  // namespace gputrace
