// The trace format: communicators and their operations.
#pragma once

#include <cstdint>

#include "shim/format/file.h"

namespace gputrace::format {

// Table::communicators.
struct CommunicatorRecord {
    Ticks time;  // commit
};

// Table::collectives.
struct CollectiveRecord {
    Ticks time;  // commit
};

}  // namespace gputrace::format
