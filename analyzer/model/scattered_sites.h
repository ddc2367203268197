// One line that is reached in many ways, as from each layer of a model or by a recursion, has too little at
// each of its stacks for any to count as growing.
#pragma once

#include <vector>

#include "analyzer/model/timelines.h"

namespace gputrace {

// Groups of the sites of device memory that have the innermost of the program's lines in common.
std::vector<std::vector<const Site*>> scattered_sites(const Run& run, const std::vector<Timeline>& timelines);

}  // namespace gputrace
