#include "analyzer/read/launcher.h"

#include <array>
#include <charconv>
#include <sstream>

#include "analyzer/read/settings.h"

namespace gputrace::read {
namespace {

struct Launcher {
    const char* rank;
    const char* size;
    std::array<const char*, 3> job;
    bool is_job_unique;
};

constexpr Launcher kLaunchers[] = {
    {"RANK", "WORLD_SIZE", {"TORCHELASTIC_RUN_ID", "MASTER_ADDR", "SLURM_JOB_ID"}, false},
    {"OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", {"PMIX_NAMESPACE", "SLURM_JOB_ID", ""}, false},
    {"PMI_RANK", "PMI_SIZE", {"PMI_JOBID", "SLURM_JOB_ID", "SLURM_STEP_ID"}, false},
    {"SLURM_PROCID", "SLURM_NTASKS", {"SLURM_JOB_ID", "SLURM_STEP_ID", "SLURM_RESTART_COUNT"}, true},
};

constexpr int kMostRanks = 1 << 20;

}  // namespace

std::optional<Launched> launched_as(const std::map<std::string, std::string>& environment) {
    const auto value = [&](const char* name) { return variable(environment, name); };
    const auto number = [&](const char* name) {
        const std::string text = value(name);
        int parsed = -1;
        const char* end = text.data() + text.size();
        return std::from_chars(text.data(), end, parsed).ptr == end ? parsed : -1;
    };
    for (const Launcher& launcher : kLaunchers) {
        Launched launched{size_t(&launcher - kLaunchers), launcher.rank,         "",
                          launcher.is_job_unique,         number(launcher.rank), number(launcher.size)};
        // A batch script has Slurm's variables too, though it is no task of a step.
        const bool is_batch_script = launched.variable == "SLURM_PROCID" && value("SLURM_STEP_ID").empty();
        if (launched.rank < 0 || launched.rank >= launched.size || launched.size < 2 ||
            launched.size > kMostRanks || is_batch_script)
            continue;
        launched.job = launched.variable + " " + std::to_string(launched.size);
        for (const char* name : launcher.job) launched.job += " " + value(name);
        return launched;
    }
    return std::nullopt;
}

std::map<std::string, std::string> parse_variables(const std::string& text) {
    std::map<std::string, std::string> variables;
    std::istringstream lines(text);
    for (std::string name, value; std::getline(lines, name, '=') && std::getline(lines, value);)
        variables[name] = value;
    return variables;
}

}  // namespace gputrace::read
