// The trace format: crashes, and calls that the system refused.
#pragma once

#include <cstdint>

#include "shim/format/file.h"

namespace gputrace::format {

// Table::crashes.
struct CrashRecord {
    Ticks time;  // commit
};

// Table::refusals.
struct RefusalRecord {
    Ticks time;  // commit
};

// Table::limits.
struct LimitRecord {
    Ticks time;  // commit
};

}  // namespace gputrace::format
