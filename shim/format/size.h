// The trace format: the file in which a run's processes on one host add up their size. Readers do not need
// it.
#pragma once

#include <cstdint>

#include "shim/format/file.h"

namespace gputrace::format {

inline constexpr char kSizeFile[] = "size";

// The most that a file has before anything is written in its header.
inline constexpr uint64_t kFirstExtent = 6 * kAlignment;

// Starts as zeros, and is only changed by atomic operations on a shared mapping.
struct RunSize {
    uint64_t cap;   // bytes, as the first process was told
    uint64_t used;  // processes add to it before they take room, and the monitor subtracts what it frees
    // Its header counts the processes that got no file, so it is never replaced.
    ImageId first_image;  // commit
    int32_t first_pid;
    uint32_t is_claimed;
    uint64_t folder_id;     // of the path that its processes are told, which a move does not change
    uint64_t first_stderr;  // shim::stderr_identity of the first process; 0 in a count that is not shared
    uint64_t is_line_owed;  // the process that marked the run as incomplete could not say so
};

// How full a run may be for each thing to go on, in sixteenths of the cap: the least useful stops first.
enum class Share : uint64_t {
    spare = 2,
    ended_processes = 12,
    events = 14,
    new_processes = 15,
    details = 15,
    state = 16
};

constexpr uint64_t limit_for(Share share, uint64_t cap) { return cap / 16 * uint64_t(share); }

}  // namespace gputrace::format
