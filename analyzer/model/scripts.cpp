#include "analyzer/model/scripts.h"

#include <algorithm>

#include "analyzer/model/endings.h"

namespace gputrace {
namespace {

bool is_one_of(const Process& process, std::initializer_list<std::string_view> programs) {
    return std::ranges::count(programs, program_of(process)) != 0;
}

}  // namespace

std::string program_of(const Process& process) {
    const std::string path(process.program());
    return path.substr(path.rfind('/') + 1);
}

bool is_shell(const Process& process) { return is_one_of(process, {"sh", "bash", "dash", "zsh"}); }

bool is_runner(const Process& process) {
    return is_one_of(process, {"uv", "pixi", "micromamba", "mamba", "script"});
}

bool is_wrapper(const Process& process) {
    return is_shell(process) || is_runner(process) || is_one_of(process, {"timeout", "time", "dumb-init"});
}

bool is_run_by_script(const Run& run, ProcessId id) {
    for (size_t depth = 0; run[id].parent && depth < run.processes.size(); ++depth) {
        id = *run[id].parent;
        if (!is_wrapper(run[run.last_image(id)])) return false;
    }
    return true;
}

bool is_part_of_script(const Run& run, ProcessId id) {
    return (is_wrapper(run[id]) ||
            is_one_of(run[id], {"sleep", "date", "tail", "nvidia-smi", "vmstat", "top"})) &&
           is_run_by_script(run, id);
}

bool is_program(const Run& run, ProcessId id) {
    return !is_part_of_script(run, id) && is_run_by_script(run, id);
}

bool ran_side_by_side(const Run& run, const Process& first, const Process& second) {
    return first.parent && is_shell(run[*first.parent]) && second.parent == first.parent &&
           second.started < first.ending.time;
}

std::optional<ProcessId> program_left_running(const Run& run) {
    using namespace std::chrono_literals;
    const Process& script = run[run.root()];
    if (!is_shell(script) || !script.ending.is_clean() || script.ending.time - script.started > 1min)
        return std::nullopt;
    std::optional<ProcessId> first;
    for (size_t i = 0; i < run.processes.size(); ++i) {
        const Process& process = run.processes[i];
        if (process.replaced_by || !is_program(run, ProcessId(i))) continue;
        if (process.ending.kind == Ending::Kind::running || process.ending.time > script.ending.time + 1s) {
            first = first.value_or(ProcessId(i));
            continue;
        }
        // Then this was the job, and the other is a server that the script forgot, or an upload.
        const bool has_died =
            process.ending.kind == Ending::Kind::killed || exception_that_ended(run, ProcessId(i)) != nullptr;
        if (has_died || (first && (process.ending.time - process.started > 1s || has_failed(process.ending))))
            return std::nullopt;
    }
    return first;
}

}  // namespace gputrace
