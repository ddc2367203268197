// The monitor's files in a run's folder. NAME is its host and pid.
//
//   monitor-NAME.json       its Journal, replaced whole at each change
//   snapshot-NAME-N.json    a Snapshot; the latest few are kept
//   monitor-NAME.glimpse    a Snapshot of only the main threads' Python frames, when all were computing
//   verdict-NAME.txt        the report at the latest stall
//   monitor-NAME.log        what it did
//
// Members have the names of the fields below; readers skip those that they do not know, and read missing ones
// as zero. Times are the host's CLOCK_MONOTONIC in nanoseconds.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "analyzer/model/sightings.h"
#include "analyzer/symbols/frame.h"
#include "shim/format/kept_exceptions.h"
#include "shim/format/places.h"
#include "shim/format/records.h"

namespace gputrace::read {

using Monotonic = uint64_t;

struct SeenThread : Doing {
    int32_t tid = 0;
    Stack stack;
    Monotonic since = 0;
    Monotonic last_ran = 0;
    uint64_t runtime = 0;  // its CPU time, which tells whether it has run since
    int32_t owner_tid = 0;
    std::vector<format::ImageId> peers;
    std::vector<std::string> retries;
    std::vector<uint64_t> call_marks;  // see monitor/mpi_wait.h

    // For a thread in the driver's compiler.
    bool is_compiling = false;
    std::string library;
    std::vector<int> machine_code;

    // Copies from the trace, so that what ends the job cannot change them.
    std::vector<format::ThreadRecord> record;  // at most one
    std::vector<format::HoldBlock> holds;
};

// Likewise, of what belongs to no running thread. An interpreter that shuts down frees its locks and futures.
struct FrozenTables {
    std::vector<format::HoldBlock> ownerless_holds;
    std::vector<format::SignalRecord> signals;
    std::vector<format::PlaceRecord> places;
    std::vector<format::KeptExceptionRecord> kept_exceptions;
};

struct SeenProcess : SignalMasks {
    format::ImageId image{};
    std::vector<SeenThread> threads;
    std::vector<FrozenTables> tables;  // one, except in the oldest snapshots
    bool catches_sigterm = false;      // the oldest snapshots have this, and no masks
};

struct Snapshot {
    Monotonic time = 0;
    uint64_t patience = 0;      // how long something must have gone on to count as lasting
    Monotonic quiet_since = 0;  // 0 if any thread was making progress
    std::vector<SeenProcess> processes;
    std::vector<std::string> gaps;

    bool is_stall() const { return quiet_since != 0 && time - quiet_since >= patience; }
};

// A snapshot, and when each part of it stopped being true.
struct Look {
    uint64_t number = 0;
    Monotonic progress = 0;  // or 0
    std::vector<std::pair<int32_t, Monotonic>> moved;
    bool has_alarm = false;        // its verdict was of a hang
    bool is_proved = false;        // that cannot end by itself
    bool may_be_idleness = false;  // see Finding
};

struct UsageSample {
    Monotonic time = 0;
    uint64_t cpu = 0;
    uint64_t resident = 0;
    uint64_t threads = 0;
    uint64_t descriptors = 0;
};

struct WatchedProcess {
    format::ImageId image{};
    std::vector<UsageSample> usage;
    Monotonic ended = 0;   // or 0
    int wait_status = -1;  // if it was seen as a zombie while its parent lived
    bool by_oom_killer = false;
    bool at_processor_limit = false;  // when it ended without exiting
};

struct Journal {
    uint64_t interval = 0;  // between samples: how late a change can be noticed
    // It is saved again before then, unless the monitor has died. 0 once that has finished.
    Monotonic due = 0;
    std::vector<WatchedProcess> processes;
    std::vector<Look> looks;
    std::vector<GpuUsage> gpus;
};

// One monitor's files.
struct MonitorFiles {
    std::filesystem::path folder;
    std::string name;

    std::filesystem::path journal() const;
    std::filesystem::path snapshot(uint64_t number) const;
    std::filesystem::path glimpse() const;
    std::filesystem::path verdict() const;
    std::filesystem::path log() const;
};

std::vector<MonitorFiles> monitors_in(const std::filesystem::path& run_folder);

// Both throw DamagedFile.
Journal load_journal(const std::filesystem::path& path);
Snapshot load_snapshot(const std::filesystem::path& path);

// A reader sees the old file or the new one. False if there is no room, or no folder.
bool save(const std::filesystem::path& path, const Journal& journal);
bool save(const std::filesystem::path& path, const Snapshot& snapshot);
bool save(const std::filesystem::path& path, const std::string& text);

}  // namespace gputrace::read
