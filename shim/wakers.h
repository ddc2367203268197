// Remembers who signals what, for waits that have no holder to blame.
#pragma once

#include "shim/call.h"

namespace gputrace::shim {

void note_signal(const Call& call, format::SignalKind kind, uint64_t object, format::Ticks time);

void restart_wakers_after_fork();

}  // namespace gputrace::shim
