// Which limit a timeline is heading for, or has met.
#pragma once

#include <vector>

#include "analyzer/model/timelines.h"

namespace gputrace {

// Fills in `ceiling` and `failure`.
void add_ceilings(const Run& run, std::vector<Timeline>& timelines);

}  // namespace gputrace
