#include "analyzer/model/notebook.h"

#include <algorithm>

#include "analyzer/model/dependencies.h"
#include "analyzer/model/stack_kinds.h"

namespace gputrace {
namespace {

bool descends_from(const Run& run, ProcessId process, ProcessId ancestor) {
    // A parent comes first.
    while (process > ancestor && run[process].parent && *run[process].parent < process)
        process = *run[process].parent;
    return process == ancestor;
}

}  // namespace

bool is_kernel_s_own(const Stack& stack) {
    if (has_own_frames(stack)) return false;
    if (const Frame* routine = routine_of(stack)) return routine->module.find("/libzmq") != std::string::npos;
    const auto routine = std::find_if(stack.frames.rbegin(), stack.frames.rend(), [](const Frame& frame) {
        return frame.is_python && !frame.file.ends_with("/threading.py");
    });
    return routine != stack.frames.rend() && (routine->file.find("/ipykernel/") != std::string::npos ||
                                              routine->file.find("/IPython/") != std::string::npos);
}

std::optional<ProcessId> stuck_kernel(const Run& run) {
    std::optional<ProcessId> first;
    for (size_t i = 0; i < run.processes.size(); ++i) {
        const Process& process = run.processes[i];
        // A forked worker has its parent's stack.
        if (process.is_forked || !process.main_thread || !is_seen_stuck(run[*process.main_thread])) continue;
        const Stack& stack = run[run[*process.main_thread].sighting->stack];
        if (std::ranges::none_of(stack.frames, is_running_of_cell) ||
            !stack.has("do_execute", "/ipykernel/ipkernel.py"))
            continue;
        if (!may_act(run, *process.main_thread)) return ProcessId(i);
        first = first.value_or(ProcessId(i));
    }
    return first;
}

bool is_around_the_cell(const Run& run, ProcessId kernel, ThreadId id) {
    const Thread& thread = run[id];
    if (thread.process != kernel) return !descends_from(run, thread.process, kernel);
    return run[kernel].main_thread != id && thread.sighting && is_kernel_s_own(run[thread.sighting->stack]);
}

}  // namespace gputrace
