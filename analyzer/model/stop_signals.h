// The signals that tell a process to end, and what it does with them.
#pragma once

#include "analyzer/model/run.h"
#include "analyzer/read/observations.h"
#include "analyzer/read/recording.h"

namespace gputrace {

// Whether it is written to be stopped by one, as a service is.
bool handles_a_stop_signal(const Run& run, ProcessId process, const read::Image& image,
                           const read::SeenProcess& seen);

// By such a signal, or by an alarm.
bool may_be_woken_by_a_handler(const Process& process);

// For a run that has a snapshot.
void add_survived_signals(const read::Recording& recording, Run& run);

}  // namespace gputrace
