// The FastRLock of h5py, CuPy and others leaves its semaphore alone until a second thread comes. That one
// takes it on the owner's behalf and then waits for it, which only looks like a self-deadlock.
#pragma once

#include "analyzer/diagnoses/finding.h"
#include "analyzer/model/main_line.h"

namespace gputrace {

bool waits_for_proxy_lock(const Run& run, ThreadId waiter);

// For such a thread. Nothing if the owner may yet go on.
std::optional<Finding> explain_proxy_lock(const Run& run, const MainLine& line, ThreadId waiter);

}  // namespace gputrace
