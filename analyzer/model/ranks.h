// The part of the model that is about ranks and their collectives.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "analyzer/model/resources.h"

namespace gputrace {

struct Run;
struct Collectives;  // communicators.h

// As the trace ends.
enum class RankState {
    missing,  // the trace has no process for it
    working,  // or at least not known to wait for other ranks
    waiting,  // for other ranks
    absent,   // others wait for it, and it waits for none of them
    finished,
    failed,
};

struct Rank {
    int number = 0;
    std::optional<ProcessId> process;
    std::optional<ThreadId> thread;  // that issues its collectives, or else the main thread
    RankState state = RankState::missing;
    std::string doing;  // follows its name: "waits in all-reduce 8,112"
};

// Of the job's last attempt, if its launcher restarted it.
struct Ranks {
    std::vector<Rank> all;  // by number, with no gaps; empty unless there are at least two
    std::string source;  // of the numbers: "RANK", "NCCL"... If empty, they are only the order of starting.
    std::shared_ptr<const Collectives> collectives;  // null without NCCL
    // With no traced launcher to fail for it: the first rank to end badly, if the run's first process did
    // not.
    std::optional<ProcessId> failure = {};
};

// Once processes, threads, endings and sightings are known.
void add_ranks(const read::Recording& recording, Run& run);

// "0-3, 7 and 9-12". Past `most` ranges, the rest are counted.
std::string as_ranges(std::vector<int> numbers, size_t most = 6);

}  // namespace gputrace
