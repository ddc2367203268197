// Joins what ranks have issued into who waits for whom.
#pragma once

#include <vector>

#include "analyzer/model/communicators.h"
#include "analyzer/model/rank_activity.h"

namespace gputrace {

// For each communicator its first collective that is not complete, and the same for each pair of peers.
std::vector<Holdup> find_holdups(const Run& run, const std::deque<Communicator>& communicators);

// Whether it failed as ranks do when an operation times out, after a wait that was long enough for that.
bool has_given_up(const Run& run, const Holdup::Waiter& waiter);

// Those that are held up by it, or were until they gave up. The others have gone on to something else.
std::vector<Holdup::Waiter> held_up(const Run& run, const RankActivity& activity, const Holdup& holdup);

// The job's rank for each of the communicator's, if it is known that they are the same.
bool has_ranks_of_job(const Run& run, const Communicator& communicator);

}  // namespace gputrace
