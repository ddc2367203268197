// The part of the model that is about ranks and their collectives.
#pragma once

#include "analyzer/model/resources.h"

namespace gputrace {

struct Run;

struct Ranks {};

// Once processes, threads and endings are known.
void add_ranks(const read::Recording& recording, Run& run);

}  // namespace gputrace
