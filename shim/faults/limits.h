// Reads the limits that the process is under, and how much of each is used.
#pragma once

#include <cstdint>

#include "shim/format/faults.h"

namespace gputrace::shim {

// Some hundreds of microseconds, or milliseconds if it counts the mappings.
void read_limits(format::Readings& readings, bool counts_mappings);

// Stores a reading. `pending` bytes have been allocated and not yet touched.
void note_limits(uint64_t pending = 0);

// Ahead of the first child, so that a later reading can tell whether the OOM killer has struck since.
void note_limits_once();

// Stores readings ever more often as memory runs low, since the OOM killer gives no notice.
void note_memory_growth(uint64_t bytes);
void note_memory_release(uint64_t bytes);

void restart_limits_after_fork();

}  // namespace gputrace::shim
