// A rank can be stuck in an operation that all its peers have issued, because one of them has it queued
// behind another that is held up.
#pragma once

#include "analyzer/model/holdups.h"

namespace gputrace {

// Adds a holdup for each such operation, in which that peer is the absentee.
void add_queued_ranks(const Run& run, const RankActivity& activity, Collectives& collectives);

}  // namespace gputrace
