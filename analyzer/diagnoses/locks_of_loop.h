// The locks that a spinning or polling thread keeps asking for, and those that it keeps from others.
#pragma once

#include "analyzer/diagnoses/diagnoses.h"

namespace gputrace {

// To the finding about its loop. If they form a cycle, that becomes a deadlock.
void add_locks_of_loop(const Evidence& evidence, ThreadId looper, Finding& finding);

}  // namespace gputrace
