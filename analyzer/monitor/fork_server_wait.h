// A worker that a fork server has started is not its employer's child. To join it is to read the server's
// pipe.
#pragma once

#include "analyzer/monitor/roster.h"
#include "analyzer/monitor/subject.h"

namespace gputrace::monitor {

// If the thread is in such a join with no timeout, makes that a wait for the worker.
bool interpret_join_of_worker(const Subject& subject, Instruments& instruments, const Roster& roster,
                              Doing& doing);

}  // namespace gputrace::monitor
