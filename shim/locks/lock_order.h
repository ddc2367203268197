// The facts of the lock-order graph: who took which lock while holding which others.
#pragma once

#include "shim/format/records.h"

namespace gputrace::shim {

struct Thread;

// `thread` has just taken `taken` by a call that could have blocked for ever, and holds other locks.
// Takes no lock unless the fact is new.
void note_lock_order(Thread& thread, const format::LockUse& taken, format::Ticks time);

void restart_lock_order_after_fork();

}  // namespace gputrace::shim
