#pragma once

#include "shim/format/records.h"

namespace gputrace::shim {

// Adds a finished wait to the totals of its lock and stack.
[[gnu::cold]] void note_contention(format::LockUse lock, format::Ticks waited);

void restart_contention_after_fork();

}  // namespace gputrace::shim
