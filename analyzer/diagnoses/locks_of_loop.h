// The locks that a spinning or polling thread keeps asking for, and those that it keeps from others.
#pragma once

#include "analyzer/diagnoses/diagnoses.h"

namespace gputrace {

// To the finding about its loop. If they form a cycle, that becomes a deadlock; if a holder has gone,
// it is about that.
void add_locks_of_loop(const Evidence& evidence, ThreadId looper, Finding& finding);

// Nothing but getting the lock ends its loop, and no thread is left to release that.
bool can_never_get_its_lock(const Evidence& evidence, ThreadId looper);

}  // namespace gputrace
