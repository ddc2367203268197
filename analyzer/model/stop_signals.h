// Whether a process is written to be stopped by a signal, as a service is.
#pragma once

#include "analyzer/model/run.h"
#include "analyzer/read/observations.h"
#include "shim/format/file.h"

namespace gputrace {

bool handles_a_stop_signal(const Run& run, ProcessId process, const format::FileHeader& header,
                           const read::SeenProcess& seen);

}  // namespace gputrace
