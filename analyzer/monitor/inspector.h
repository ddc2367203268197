// The monitor's child, which takes one snapshot and gives the verdict on it.
#pragma once

#include <sys/types.h>

#include <set>

#include "analyzer/monitor/held_folder.h"
#include "analyzer/monitor/snapshot.h"

namespace gputrace::monitor {

class Inspector {
public:
    struct Result {
        Taken taken = Taken::failed;
        uint64_t cost = 0;       // CPU time
        uint64_t alarm = 0;      // tells one hang from another; 0 if the verdict has none
        bool is_proved = false;  // that hang is an error
        bool may_be_idleness = false;
    };

    Inspector(const HeldFolder& folder, read::MonitorFiles files, int claim, bool prints);
    Inspector(const Inspector&) = delete;
    Inspector& operator=(const Inspector&) = delete;
    ~Inspector();

    void start(const Roster& roster, const Brief& brief, uint64_t number);
    bool is_busy() const { return is_busy_; }

    // Once for each start, when the child has ended or is overdue.
    std::optional<Result> poll();
    void abandon();

private:
    void inspect(const Roster& roster, const Brief& brief, uint64_t number) const;
    void give_verdict() const;

    const HeldFolder& folder_;
    read::MonitorFiles files_;
    int claim_;
    bool prints_;
    Result* result_;  // shared with the child
    bool is_busy_ = false;
    pid_t child_ = 0;
    Monotonic deadline_ = 0;
    std::set<uint64_t> printed_;
};

}  // namespace gputrace::monitor
