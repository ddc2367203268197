// When to take a snapshot, and how long each one stays true.
#pragma once

#include <deque>

#include "analyzer/monitor/inspector.h"

namespace gputrace::monitor {

class Looks {
public:
    Looks(read::MonitorFiles files, read::Journal& journal, uint64_t stall);

    // After each sample. True if the journal has changed.
    bool compare(const Roster& roster);

    bool is_due(const Roster& roster) const;

    // Enters the look in the journal, so that the verdict which comes with it can find it.
    Brief begin(const Roster& roster, bool is_requested);
    uint64_t number() const { return count_; }
    void end(const Inspector::Result& result, Roster& roster);

    // Whether a stall is going on, as far as the last snapshot and the samples since can tell.
    bool is_stalled() const;

private:
    struct Expected {
        int32_t tid;
        bool is_main;
        Activity activity;
        bool is_timed;
        bool is_expected_to_write;  // each time that it goes round an endless loop
        uint64_t runtime;
    };
    struct Kept {
        read::Look look;
        Monotonic time = 0;
        bool is_stall = false;
        bool has_compilation = false;
        bool has_main_moved = false;
        std::vector<Expected> threads;  // that have not moved
    };

    bool compare(Kept& kept, const Roster& roster);
    void keep(read::Snapshot snapshot, Roster& roster);
    bool is_any_idle(const Roster& roster, Monotonic now) const;
    void evict();
    void write_to_journal();

    read::MonitorFiles files_;
    read::Journal& journal_;
    uint64_t stall_;
    uint64_t count_ = 0;
    std::deque<Kept> kept_;
    std::optional<read::Snapshot> latest_;
    bool is_open_ = false;
    Monotonic began_ = 0;
    Monotonic not_before_ = 0;
    Monotonic again_at_ = 0;
    uint64_t backoff_ = 1;
    unsigned follow_ups_ = 0;
    unsigned on_credit_ = 0;  // looks in a row that began before `not_before_`
    bool has_sleeper_woken_ = false;
    Monotonic may_stop_from_ = 0;  // a thread that was slow to stop has held up its job
};

}  // namespace gputrace::monitor
