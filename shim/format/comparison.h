// The trace format: what only a comparison of two runs needs.
#pragma once

#include <cstdint>

#include "shim/format/file.h"

namespace gputrace::format {

// Table::libraries: a file that was mapped for execution when the list was last looked at. A forked child
// lists only what its parent had not.
struct LibraryRecord {
    TextId path;  // commit; with links resolved, so it often holds the version
    uint32_t unused;
    uint64_t size;
};
static_assert(sizeof(LibraryRecord) == 16);

// Table::cuda_sequence: each thread's CUDA calls in order, from its first, however often its ring wraps.
// Calls made inside another, and queries, are left out. A record is one call, followed by `repeats` calls
// that each equal the one `distance` before it. So a steady loop takes no more records as it goes on.
struct SequenceRecord {
    static constexpr uint32_t kWindow = 1 << 15;  // `distance` is less
    ThreadSerial thread;                          // commit
    int32_t tid;
    StackId stack;
    int32_t result;
    CallId call;  // none: the thread's later calls were not recorded
    uint16_t distance;
    uint32_t unused;
    uint64_t repeats;
};
static_assert(sizeof(SequenceRecord) == 32);

}  // namespace gputrace::format
