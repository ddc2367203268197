// Remembers who signals what, for waits that have no holder to blame.
#pragma once

#include "shim/call.h"

namespace gputrace::shim {

void note_signal(const Call& call, format::SignalKind kind, uint64_t object, format::Ticks time);

// For one that is dying of an exception: its signals outlast those of the threads that come after it.
void keep_signals_of(const Thread& thread);

void restart_wakers_after_fork();

}  // namespace gputrace::shim
