#include "analyzer/model/fork_server.h"

#include <algorithm>
#include <functional>

namespace gputrace {

// Its children have the same command.
bool is_fork_server(const Process& process) {
    return !process.is_forked &&
           process.command.find("from multiprocessing.forkserver import main") != std::string::npos;
}

bool is_idle_fork_server(const Stack& stack) {
    const auto select = std::ranges::find_if(stack.frames, &Frame::is_python);
    const auto caller = std::find_if(select + (select != stack.frames.end() ? 1 : 0), stack.frames.end(),
                                     std::mem_fn(&Frame::is_python));
    return caller != stack.frames.end() && select->file.ends_with("/selectors.py") &&
           caller->is_in("/multiprocessing/forkserver.py") && caller->function == "main";
}

std::optional<ProcessId> employer_of(const Run& run, const Process& process) {
    if (!process.parent || is_fork_server(process)) return std::nullopt;
    const Process& parent = run[*process.parent];
    return is_fork_server(parent) && parent.parent ? parent.parent : process.parent;
}

}  // namespace gputrace
