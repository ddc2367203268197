// The filelock package, which guards most caches of models and data, waits by trying and sleeping. Between
// its tries the kernel knows of no waiter.
#pragma once

#include "analyzer/monitor/descriptors.h"
#include "analyzer/monitor/subject.h"

namespace gputrace::monitor {

// If the thread sleeps in an acquire that will never give up, makes that a wait for the lock and returns its
// keepers.
std::vector<int32_t> interpret_filelock(const Subject& subject, Instruments& instruments,
                                        Descriptors& descriptors, Doing& doing);

}  // namespace gputrace::monitor
