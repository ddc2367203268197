// What a loop waits for, as far as its first line shows.
#pragma once

#include <string_view>

namespace gputrace {

// Whether it goes on until a flag is set or a file exists. A loop that compares numbers, calls other
// functions or has no condition may be waiting for a count or a deadline.
bool tests_only_flags(std::string_view head);

// The same, and none of them is a file.
bool tests_only_variables(std::string_view head);

}  // namespace gputrace
