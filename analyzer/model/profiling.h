// Which profiler the job ran under, and what is its rather than the job's.
#pragma once

#include "analyzer/model/resources.h"

namespace gputrace {

struct Run;

struct Profiling {};

// Last, when the rest of the run is known.
void mark_profiler(const read::Recording& recording, Run& run);

}  // namespace gputrace
