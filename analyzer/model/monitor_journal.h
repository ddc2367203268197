// What one monitor's files say, on the run's clock: how its processes fared, and until when each of its
// snapshots stayed true.
#pragma once

#include <map>
#include <optional>
#include <vector>

#include "analyzer/model/lineage.h"
#include "analyzer/read/observations.h"

namespace gputrace {

struct KeptSnapshot {
    read::Look look;
    read::Snapshot snapshot;
    bool is_broken_off = false;  // what set the job moving again was its end
    bool is_superseded = false;  // by a later one of the same standstill

    bool is_stall() const { return snapshot.is_stall(); }
    bool has_ended() const { return look.progress != 0 && !is_broken_off; }
    bool is_lasting(const read::SeenThread& seen) const {
        return snapshot.time - seen.since >= snapshot.patience * 9 / 10;
    }
};

// The constructor, add_glimpses() and snapshots() throw read::DamagedFile.
class MonitorJournal {
public:
    MonitorJournal(const read::Recording& recording, const Directory& directory, Run& run,
                   read::MonitorFiles files);

    // Their usage and ends, and the GPUs'. Call it on every journal first: the rest needs the run's ending.
    void add_processes();

    void add_glimpses() const;

    // Oldest first, and with only the processes that the run has.
    std::vector<KeptSnapshot> snapshots() const;
    // When the first main thread moved; or in a stall, when anything did.
    std::optional<Time> first_move(const KeptSnapshot& taken) const;
    // For each of its processes, a time before which the monitor had died; or Time::max().
    std::map<ProcessId, Time> watched_until() const;
    // How late it can have noticed a change.
    Time lag() const;
    Time time(read::Monotonic monotonic) const { return Time(clock_->from_monotonic(monotonic)); }
    Time last_end() const { return end_; }
    const std::vector<GpuUsage>& gpus() const { return journal_.gpus; }

private:
    void add_end(const read::WatchedProcess& watched, Ending& ending) const;
    std::optional<KeptSnapshot> load(const read::Look& look) const;

    const read::Recording& recording_;
    const Directory& directory_;
    Run& run_;
    read::MonitorFiles files_;
    read::Journal journal_;
    const read::Clock* clock_ = nullptr;
    Time end_ = Time::min();
};

}  // namespace gputrace
