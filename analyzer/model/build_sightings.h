// Adds what the monitor saw to the run.
#pragma once

#include <functional>

#include "analyzer/model/lineage.h"
#include "analyzer/read/observations.h"

namespace gputrace {

// Adds a snapshot's copies of records to the run, once the later ones have been removed.
struct Restorer {
    std::function<void(ThreadId, const read::SeenThread&)> thread;
    std::function<void(ProcessId, const read::FrozenTables&)> tables;
};

void add_sightings(const read::Recording& recording, const Directory& directory, Run& run,
                   const Restorer& restore);

// GPUTRACE_STALL, as the process had it.
Time stall_threshold(const Process& process);

}  // namespace gputrace
