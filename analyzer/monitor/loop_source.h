// The loop around a source line, found by indentation.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "analyzer/monitor/patience.h"

namespace gputrace::monitor {

struct Loop {
    std::string head;
    bool is_bare = false;           // it has no condition, and one statement
    bool is_timed = false;          // all that it asks is the time
    bool acts_in_time = false;      // it tests the clock, and will then do more than print
    bool never_ends = false;        // unless another thread tells it to
    bool only_ticks = false;        // that, and all that it does is sleep, count, observe and print
    bool only_sleeps = false;       // that, and whatever could end the loop would end the sleep too
    bool observes = false;          // that can be a service's whole purpose
    bool accepts = false;           // connections
    bool follows_a_file = false;    // for ever, as `tail -f` does; or a folder
    bool only_waits = false;        // and no clock, count or file ends it
    bool waits_first = false;       // nothing but a `try` comes before the line, and no clock or file ends it
    bool only_passes_time = false;  // for ever, with no condition
    Patience patience = {};
    int line = 0;                 // of its head
    std::string locks_with = {};  // the call by which it tries a file lock until it gets that, if it does
};

// The innermost one within the line's function. Lines count from 1.
std::optional<Loop> loop_around(const std::vector<std::string>& lines, int line);

// Whether this is the head of a Python `for` whose items will plainly run out.
bool is_bounded(std::string_view head);

}  // namespace gputrace::monitor
