// The part of the model that is about crashes and limits.
#pragma once

#include "analyzer/model/resources.h"

namespace gputrace {

struct Run;

struct Faults {};

// Once processes, threads and endings are known.
void add_faults(const read::Recording& recording, Run& run);

}  // namespace gputrace
