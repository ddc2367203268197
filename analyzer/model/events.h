#pragma once

#include <optional>
#include <string>
#include <vector>

#include "analyzer/model/run.h"
#include "analyzer/read/recording.h"

namespace gputrace {

// One call.
struct Event {
    Time time{};  // when it returned, or began if it never did
    int32_t tid = 0;
    std::string call;
    uint64_t object = 0;
    StackRef stack;
    std::optional<int32_t> result;  // none if it never returned
    std::optional<Time> duration;   // of calls that waited
    format::Detail detail = format::Detail::none;
    uint64_t amount = 0;
};

// What the rings still hold, merged by time.
std::vector<Event> read_events(const read::Recording& recording);

}  // namespace gputrace
