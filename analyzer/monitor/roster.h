// The run's processes on this host, and the cheap signs of what their threads do.
#pragma once

#include <filesystem>
#include <map>
#include <set>

#include "analyzer/monitor/proc.h"
#include "analyzer/monitor/processor_limit.h"
#include "analyzer/read/observations.h"

namespace gputrace::monitor {

using read::Monotonic;

struct Pulse {
    Counters counters;
    uint64_t written = 0;
    uint64_t read = 0;
    Monotonic ran = 0;     // last seen to have been on a processor
    Monotonic worked = 0;  // last seen to have written, or read in bulk; or else first seen
    bool has_worked = false;
    Monotonic laboured = 0;             // likewise, but for the little that it takes to wake and print a line
    Monotonic found_waiting_aloud = 0;  // by a snapshot, since it last laboured; or 0
    Monotonic sampled = 0;
    Monotonic computed = 0;         // last found by a snapshot to be getting somewhere
    format::Ticks device_call = 0;  // when the CUDA call began that it was last seen in
    Monotonic in_device_call_since = 0;
    uint64_t file_size = 0;  // of its process's trace, just before the last sample

    Monotonic progressed() const { return found_waiting_aloud != 0 ? laboured : worked; }

    // What it writes during one long CUDA call is the driver's doing.
    Monotonic idle_since() const {
        return device_call != 0 ? std::min(worked, in_device_call_since) : progressed();
    }
};

struct Member {
    std::filesystem::path file;
    format::FileHeader header{};
    std::string oom_counter;
    uint64_t resident = 0;
    std::map<int32_t, Pulse> threads;
    size_t entry = 0;  // in the journal
    Monotonic admitted = 0;
    uint64_t samples = 0;
    uint64_t stride = 1;  // samples for each one that the journal keeps
    ProcessorLimit processor_limit{};
};

class Roster {
public:
    Roster(std::filesystem::path folder, read::Journal& journal);

    // True if a process has begun here since the last call. Its threads are unknown until the next sample.
    bool discover();

    // The files of the images that have ended since the last call, and whether any did so uncleanly.
    struct Departures {
        std::vector<std::filesystem::path> files;
        bool has_death = false;
    };
    Departures notice_ends();

    void sample();
    void check_device_calls();
    void note_computing(int32_t tid, Monotonic time);
    // True if that is news. `time` is 0 for a thread that does not.
    bool note_waiting_aloud(int32_t tid, Monotonic time);

    // The latest start or end of a process or thread, or work by one.
    Monotonic last_progress() const;

    const std::map<int32_t, Member>& members() const { return members_; }  // by pid
    bool is_empty() const { return members_.empty() && departed_.empty(); }
    const Pulse* pulse_of(int32_t tid) const;

private:
    void admit(const std::filesystem::path& file, const format::FileHeader& header);
    void sample_threads(Member& member, Monotonic now);
    void sample_usage(Member& member, Monotonic now);
    void blame_oom_killer(std::vector<Member>& dead);
    void forget_old_entries();

    std::filesystem::path folder_;
    read::Journal& journal_;
    std::string boot_id_;
    uint64_t pid_namespace_;
    std::set<std::string> known_files_;
    std::vector<std::filesystem::path> ended_files_;
    std::map<int32_t, Member> members_;
    std::vector<Member> departed_;  // their files stay as they are until the last thread has gone
    std::map<std::string, uint64_t> oom_kills_;
    Monotonic last_change_ = 0;
};

}  // namespace gputrace::monitor
