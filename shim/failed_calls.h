// The last few CUDA calls that failed, and whether their threads went on. Most programs exit at the first.
#pragma once

#include "shim/format/records.h"

namespace gputrace::shim {

// Of two threads that come at one moment, the second gives way, and gets false.
bool record_failed_call(const format::FailedCallRecord& failed);
bool note_going_on(int32_t tid);

void restart_failed_calls_after_fork();

}  // namespace gputrace::shim
