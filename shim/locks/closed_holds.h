// A shared semaphore that a process closes while it holds it stays taken for the others. Each
// multiprocessing.Pool leaves one, so they are kept apart from the thread's holds, and only the latest.
#pragma once

#include "shim/locks/holds.h"

namespace gputrace::shim {

// Moves the entry for `lock` out of `holder`.
void set_hold_aside(HoldBlock& holder, const format::LockUse& lock);

// For a lock that is released or taken through another opening. Returns who held it, or none.
format::ThreadSerial drop_closed_hold(format::LockId id);

void end_closed_holds(format::ThreadSerial thread, format::Ticks time);

void restart_closed_holds_after_fork();

}  // namespace gputrace::shim
