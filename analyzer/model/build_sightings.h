// Adds what the monitor saw to the run.
#pragma once

#include <functional>

#include "analyzer/model/lineage.h"
#include "analyzer/read/observations.h"

namespace gputrace {

// Is called, a process at a time, for each thread that has a sighting, once its holds have been removed.
using RestoreThread = std::function<void(ThreadId, const read::SeenThread&)>;

void add_sightings(const read::Recording& recording, const Directory& directory, Run& run,
                   const RestoreThread& restore);

// GPUTRACE_STALL, as the process had it.
Time stall_threshold(const Process& process);

}  // namespace gputrace
