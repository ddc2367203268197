// A loop of the program's own, or SQLite's, that tries a file lock and sleeps. Between its tries the kernel
// knows of no waiter, but the process has the file open.
#pragma once

#include "analyzer/monitor/descriptors.h"
#include "analyzer/read/observations.h"

namespace gputrace::monitor {

// For a thread that polls. If only getting the lock, or SQLite's timeout, can end its loop, makes that a wait
// for the lock and returns its keepers.
std::vector<int32_t> interpret_tried_file_lock(int32_t pid, Descriptors& descriptors,
                                               read::SeenThread& thread);

}  // namespace gputrace::monitor
