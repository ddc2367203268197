// Any thread may release a semaphore or a threading.Lock, so one thread can take it and leave the release to
// another. The recorder learns that at the first such release; until then it looks like a lock that is stuck.
#pragma once

#include "analyzer/model/crews.h"
#include "analyzer/model/doings.h"

namespace gputrace {

// Whether the function that took it then started this thread, which could release it.
bool was_started_under(const Run& run, const Thread& thread, const Hold& hold);

// Whether a third thread, which is still at work or asleep, may be about to release it.
bool may_have_been_handed_over(const Run& run, const Crews& crews, const Hold& hold, ThreadId waiter);

}  // namespace gputrace
