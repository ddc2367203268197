// What a launcher's variables say about a process.
#pragma once

#include <map>
#include <optional>
#include <string>

namespace gputrace::read {

struct Launched {
    size_t precedence = 0;  // lower for the launcher that is nearer to the program: torchrun under srun
    std::string variable;   // that has the rank
    std::string job;        // equal in all ranks of one job
    bool is_job_unique = false;
    int rank = 0;
    int size = 0;
};

// Null unless the process is one of several ranks.
std::optional<Launched> launched_as(const std::map<std::string, std::string>& environment);

// From NAME=VALUE lines.
std::map<std::string, std::string> parse_variables(const std::string& text);

}  // namespace gputrace::read
