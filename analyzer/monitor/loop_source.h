// The loop around a source line, by indentation: enough for Python, and for C and C++ as they are written.
#pragma once

#include <optional>
#include <string>
#include <vector>

namespace gputrace::monitor {

struct Loop {
    std::string head;
    bool is_bare = false;   // it has no condition, and one statement
    bool is_timed = false;  // all that it asks is the time
};

// The innermost one within the line's function. Lines count from 1.
std::optional<Loop> loop_around(const std::vector<std::string>& lines, int line);
std::optional<Loop> loop_around(const std::string& file, int line);

}  // namespace gputrace::monitor
