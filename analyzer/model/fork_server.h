// multiprocessing's fork server, the default from Python 3.14. It is the parent of every worker, and only
// does what the job asks of it.
#pragma once

#include "analyzer/model/run.h"

namespace gputrace {

bool is_fork_server(const Process& process);

// For the stack of a waiting thread: whether it is a fork server's, with nothing to do.
bool is_idle_fork_server(const Stack& stack);

// Its parent, or whoever had a fork server start it. Nobody for a fork server.
std::optional<ProcessId> employer_of(const Run& run, const Process& process);

}  // namespace gputrace
