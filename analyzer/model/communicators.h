// NCCL's communicators, each joined across the processes that have a part of it.
#pragma once

#include <deque>
#include <map>
#include <optional>
#include <vector>

#include "analyzer/model/run.h"

namespace gputrace {

using format::CommunicatorState;
using format::Operation;

// Its fields are those of format::CollectiveRecord.
struct CollectiveCall {
    Operation operation = Operation::all_reduce;
    uint8_t type = 0;
    uint8_t reduction = 0;
    uint8_t error = 0;
    int peer = 0;
    uint64_t position = 0;
    uint64_t count = 0;
    uint64_t stream = 0;
    uint32_t batch = 0;
    ThreadId thread{};
    StackRef stack;
    Time time{};
    Time blocked{};

    bool is_point_to_point() const { return operation >= Operation::send; }
};

// The last calls of one channel, by position.
struct Channel {
    std::vector<CollectiveCall> calls;

    uint64_t count() const { return calls.empty() ? 0 : calls.back().position; }
    // The call at that position, or else the first that is kept after it; null past the end.
    const CollectiveCall* from(uint64_t position) const;
};

// A rank of the job, or else a thread whose rank is not known.
struct Peer {
    std::optional<int> rank;
    ThreadId thread{};

    auto operator<=>(const Peer&) const = default;
};

struct Member {
    Peer peer;
    ProcessId process{};
    int device = 0;
    CommunicatorState state = CommunicatorState::ready;
    int error = 0;
    Time created{};
    Time ended{};
    StackRef creation_stack;
    StackRef end_stack;
    uint64_t captured = 0;
    Channel collectives;
    std::map<int, Channel> sends;  // by the peer's rank in the communicator
    std::map<int, Channel> receives;
    std::optional<CollectiveCall> unlaunched;  // in a group that has not been ended
    std::optional<CollectiveCall> refused;     // its last call, if NCCL refused that

    const CollectiveCall* last_call() const;
};

struct Communicator {
    int size = 0;
    std::map<int, Member> members;  // by their rank in it. Those that the trace lacks are left out.
    bool is_derived = false;        // by a split or a shrink
    bool are_ranks_known = true;    // false if it is derived, and members may be missing
    bool is_superseded = false;  // it belongs to an earlier attempt of the job, or was given up for another
    std::string name;            // empty for the first one of all ranks

    // Graph replays bypass the hooks, so positions agree only if all ranks captured alike.
    bool is_comparable() const;

    // How many collectives.
    uint64_t entered_by_all() const;
};

// One operation, or the creation of a communicator, that some ranks have entered and others have not.
struct Holdup {
    struct Waiter {
        const Member* member;
        const CollectiveCall* call;  // null in a creation

        StackRef stack() const { return call != nullptr ? call->stack : member->creation_stack; }
        Time since() const { return call != nullptr ? call->time : member->created; }
    };
    struct Absentee {
        Peer peer;
        const Member* member;  // null if it has not begun to create the communicator
    };

    const Communicator* communicator = nullptr;
    std::vector<Waiter> waiters;  // never empty
    std::vector<Absentee> absent;
    std::vector<int> missing;  // ranks in the communicator that the trace has no process for
};

struct Collectives {
    std::deque<Communicator> communicators;  // in the order in which they were created
    std::vector<Holdup> holdups;
};

// Members do not have their rank in the job yet.
std::deque<Communicator> read_communicators(const read::Recording& recording, const Run& run);

// The rest of add_ranks.
void join_ranks(std::deque<Communicator> communicators, Run& run);

}  // namespace gputrace
