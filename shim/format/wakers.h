// The trace format: who ends the waits that have no holder.
#pragma once

#include <cstdint>

#include "shim/format/file.h"

namespace gputrace::format {

// Table::signals.
struct SignalRecord {
    Ticks time;  // commit
};

// Table::callbacks.
struct CallbackRecord {
    Ticks time;  // commit
};

}  // namespace gputrace::format
