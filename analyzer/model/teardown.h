// Takes out of the run what a job did as it shut down, after its hang was broken off.
#pragma once

#include <set>

#include "analyzer/model/build_sightings.h"
#include "analyzer/model/monitor_journal.h"

namespace gputrace {

// `began` is when the teardown began, at the earliest. Returns the processes that are now as the snapshot had
// them, but for their threads' waits and holds.
std::set<ProcessId> undo_teardown(Run& run, const Directory& directory, const MonitorJournal& journal,
                                  const KeptSnapshot& taken, Time began, const Restorer& restore);

}  // namespace gputrace
