#include "analyzer/model/notebook.h"

#include <algorithm>

#include "analyzer/model/doings.h"
#include "analyzer/model/lineage.h"
#include "analyzer/model/stack_kinds.h"

namespace gputrace {

bool is_kernel_s_own(const Stack& stack) {
    if (has_own_frames(stack)) return false;
    if (const Frame* routine = routine_of(stack)) return routine->module.find("/libzmq") != std::string::npos;
    const Frame* routine = python_routine_of(stack);
    return routine != nullptr && (routine->file.find("/ipykernel/") != std::string::npos ||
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
    if (thread.process != kernel) return !child_leading_to(run, kernel, thread.process);
    return run[kernel].main_thread != id && thread.sighting && is_kernel_s_own(run[thread.sighting->stack]);
}

}  // namespace gputrace
