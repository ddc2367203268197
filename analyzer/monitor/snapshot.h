// Taking a snapshot. It can stop threads, block on a stuck process and use much memory, so the monitor does
// it in a child that it can end.
#pragma once

#include "analyzer/monitor/roster.h"

namespace gputrace::monitor {

struct Brief {
    uint64_t stall = 0;
    uint64_t patience = 0;            // the same, or less on request
    Monotonic progress = 0;           // the roster's latest
    bool is_requested = false;        // by `gputrace report`: take it whatever the job is doing
    bool waits_for_sleepers = false;  // the last one was too short to see them wake
    bool may_stop = true;
    const read::Snapshot* previous = nullptr;
    bool is_tentative = false;  // every main thread writes, and it is wanted only if one is waiting aloud
};

enum class Taken { failed, snapshot, nothing_is_stuck, job_changed, thread_did_not_stop };

// If nothing is stuck, `snapshot` has only the Python frames of main threads that compute and write nothing.
Taken take_snapshot(const std::filesystem::path& folder, const Roster& roster, const Brief& brief,
                    read::Snapshot& snapshot);

}  // namespace gputrace::monitor
