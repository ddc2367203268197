// Turns a profiler's rows, one a call, into totals and sequences.
#pragma once

#include <map>
#include <string>

#include "analyzer/profiles/profile.h"

namespace gputrace::profiles {

struct CallRow {
    const std::string& function;  // its public name
    int64_t start;
    int64_t end;
    int32_t pid;
    int32_t tid;
    int32_t result;
};

class CallRows {
public:
    CallRows(Profile& profile, Depth depth) : profile_(profile), depth_(depth) {}

    // What follows a query for CUDA calls: sorting is slow, and only a sequence needs it.
    const char* ordering() const { return depth_ == Depth::with_order ? " ORDER BY start" : ""; }

    void add(const CallRow& row);

private:
    struct ThreadState {
        size_t sequence;
        std::map<std::pair<std::string, int32_t>, uint32_t> steps;
    };

    void add_to_sequence(const CallRow& row);

    Profile& profile_;
    Depth depth_;
    int64_t first_ = INT64_MAX;
    int64_t last_ = 0;
    std::map<std::pair<int32_t, int32_t>, ThreadState> threads_;
};

}  // namespace gputrace::profiles
