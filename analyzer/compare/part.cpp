// Which of a run's processes are compared.
#include <fmt/format.h>

#include <algorithm>

#include "analyzer/compare/side.h"
#include "analyzer/read/input_error.h"

namespace gputrace::compare {
namespace {

// Parents and earlier images come first.
Part family_of(const Run& run, ProcessId first, std::string name) {
    Part part{std::move(name), first, {first}};
    for (size_t i = size_t(first); i < run.processes.size(); ++i) {
        const Process& process = run.processes[i];
        if (process.parent && part.processes.contains(*process.parent)) part.processes.insert(ProcessId(i));
        if (process.replaced_by && part.processes.contains(ProcessId(i)))
            part.processes.insert(*process.replaced_by);
    }
    std::erase_if(part.processes, [&](ProcessId process) { return run.profiling.owns(process); });
    return part;
}

}  // namespace

Part whole_job(const Run& run) {
    Part part{"", run.root(), {}};
    for (size_t i = 0; i < run.processes.size(); ++i) {
        if (!run.profiling.owns(ProcessId(i))) part.processes.insert(ProcessId(i));
    }
    return part;
}

Part rank_of(const Run& run, int rank) {
    const std::vector<Rank>& ranks = run.ranks.all;
    if (ranks.empty()) throw InputError(fmt::format("run {} has no ranks; --pids chooses processes", run.id));
    const auto found = std::ranges::find(ranks, rank, &Rank::number);
    if (found == ranks.end() || !found->process)
        throw InputError(fmt::format("run {} has no process for rank {}; its ranks are 0 to {}", run.id, rank,
                                     ranks.back().number));
    return family_of(run, *found->process, fmt::format("rank {}", rank));
}

Part process_of(const Run& run, int32_t pid) {
    const auto found = std::ranges::find(run.processes, pid, &Process::pid);
    if (found == run.processes.end()) throw InputError(fmt::format("run {} has no process {}", run.id, pid));
    return family_of(run, ProcessId(found - run.processes.begin()), fmt::format("process {}", pid));
}

Part as_far_as_profiled(const Run& run, Part part, const profiles::Profile& profile) {
    const auto is_in_profile = [&](ProcessId process) { return profile.pids.contains(run[process].pid); };
    const bool is_same_run = std::ranges::any_of(part.processes, is_in_profile);
    // By default neither profiler follows a child that does not exec.
    const size_t left_out = std::erase_if(part.processes, [&](ProcessId process) {
        return is_same_run ? !is_in_profile(process) : run[process].is_forked && process != part.first;
    });
    if (left_out != 0 && part.name.empty())
        part.name = fmt::format("the processes that {} follows", profile.tool);
    return part;
}

}  // namespace gputrace::compare
