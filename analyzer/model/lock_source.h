// What the source says was to become of a lock. The trace cannot tell a function that forgot to release one
// from a helper that takes it for its caller.
#pragma once

#include "analyzer/model/run.h"

namespace gputrace {

// Whether this line takes a lock, and its block goes on to release it before it yields or awaits. Lines count
// from 1.
bool is_released_further_on(const std::vector<std::string>& lines, int line);

// Whether a function of the program's that is on this stack may yet release some lock.
bool may_yet_release(const Stack& stack);

// Sets is_meant_to_be_released, in holds and places, and Places::is_taken_by_with.
void add_meant_releases(Run& run);

}  // namespace gputrace
