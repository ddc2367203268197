// How ranks and their operations are named in sentences.
#pragma once

#include <string>
#include <vector>

#include "analyzer/model/communicators.h"
#include "analyzer/model/rank_activity.h"

namespace gputrace::wording {

// A subject, and the verbs that go with it.
struct Subject {
    std::string name;  // "ranks 0, 1 and 3"
    bool is_plural = false;

    const char* operator()(const char* singular, const char* plural) const {
        return is_plural ? plural : singular;
    }
};

Subject ranks(const Run& run, const std::vector<Peer>& peers);
Subject ranks(const std::vector<int>& numbers);
Subject missing_ranks(const Run& run, const Communicator& communicator, const std::vector<int>& numbers);

std::string operation(Operation operation);  // "all-reduce"
std::string position(uint64_t number);       // "8,112"
std::string nccl_error(int code);            // "an invalid argument (NCCL error 4)"

// "all-reduce 8,112", "receive 3 from rank 2", or for null "the creation of the communicator".
std::string call(const Run& run, const Communicator& communicator, const CollectiveCall* call);

// "an all-reduce (sum) of 1,024 float32"
std::string shape(const CollectiveCall& call);
uint64_t bytes_of(const CollectiveCall& call);

// "waits for mutex cache_lock in refill (pool.cpp:12)", "was killed by SIGKILL"
std::string doing(const Run& run, const RankActivity& activity, const Peer& peer);

}  // namespace gputrace::wording
