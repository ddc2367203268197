#include "analyzer/model/scripts.h"

#include <algorithm>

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

}  // namespace gputrace
