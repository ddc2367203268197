// Whether what set a stuck job moving again was its end, so that the hang is still the verdict.
#pragma once

#include <span>

#include "analyzer/model/monitor_journal.h"

namespace gputrace {

// `later` are the same monitor's later snapshots.
bool is_broken_off(const Run& run, const Directory& directory, const MonitorJournal& journal,
                   const KeptSnapshot& taken, std::span<const KeptSnapshot> later);

}  // namespace gputrace
