// The variables that the recorder reads too, understood as it does in shim/settings.cpp. Their values come
// from this process's environment, or from a recorded one.
#pragma once

#include <chrono>
#include <map>
#include <string>
#include <string_view>

namespace gputrace::read {

// Both are empty if it is not set.
std::string variable(const char* name);
std::string variable(const std::map<std::string, std::string>& environment, const char* name);

// Whether this value of GPUTRACE_SKIP names the part. Commas and spaces separate the names.
bool skips(std::string_view value, std::string_view part);

// For this value of GPUTRACE_STALL. A malformed one gives the default, as the recorder has told the user.
std::chrono::nanoseconds stall_time(const std::string& value);

}  // namespace gputrace::read
