// Descendants of the job that have no trace: the recorder was not loaded, or had no room.
#pragma once

#include <map>
#include <optional>
#include <vector>

#include "analyzer/monitor/remote.h"
#include "analyzer/monitor/roster.h"

namespace gputrace::monitor {

// Looks for them when it is first asked.
class Outsiders {
public:
    explicit Outsiders(const Roster& roster) : roster_(roster) {}

    // One that has mapped the same memory as `region`, which may be null, and is not stuck itself.
    std::optional<int32_t> sharer_of(const Region* region);

private:
    std::vector<int32_t> find() const;

    const Roster& roster_;
    std::optional<std::map<std::pair<std::string, uint64_t>, int32_t>> by_file_;
};

}  // namespace gputrace::monitor
