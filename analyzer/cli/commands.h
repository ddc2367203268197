// The commands. Each returns the exit status, or throws InputError.
#pragma once

#include <cstdint>
#include <optional>
#include <ostream>
#include <string>
#include <vector>

#include "analyzer/output/views.h"

namespace gputrace::cli {

inline constexpr int kHealthy = 0;
inline constexpr int kAlarming = 1;
inline constexpr int kUnusable = 2;

struct Request {
    std::vector<std::string> traces;
    std::string run;
    output::Style style;
};

// An event must pass each filter that is set.
struct EventFilter {
    std::vector<int32_t> pids;
    std::vector<int32_t> tids;
    std::vector<std::string> calls;  // shell patterns
    std::vector<uint64_t> objects;
    std::optional<double> since;  // seconds
    std::optional<double> until;
    std::optional<size_t> last;
};

int report(std::ostream& stream, const Request& request);
int locks(std::ostream& stream, const Request& request);
int leaks(std::ostream& stream, const Request& request);
int stats(std::ostream& stream, const Request& request);
int events(std::ostream& stream, const Request& request, const EventFilter& filter);

// Runs `command` under the shim, and ends as it did. `folder` may be empty.
int run(const std::vector<std::string>& command, const std::string& folder);

}  // namespace gputrace::cli
