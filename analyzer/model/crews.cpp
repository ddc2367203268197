#include "analyzer/model/crews.h"

#include <algorithm>

#include "analyzer/model/doings.h"
#include "analyzer/model/fork_server.h"

namespace gputrace {

Crews::Crews(const Run& run) : run_(run), threads_(run.processes.size()) {
    for (size_t i = 0; i < run.threads.size(); ++i) {
        const Thread& thread = run.threads[i];
        const Process& process = run[thread.process];
        // One that began after the snapshot is no part of what that shows.
        const bool is_later = run.stall && !thread.sighting && thread.created > *run.watch.seen;
        const bool is_gone = !thread.sighting && run.watch.seen && process.ending.is_over() &&
                             process.ending.time < *run.watch.seen;
        if (!thread.ended && !is_later && !is_gone && !process.replaced_by)
            threads_[size_t(thread.process)].push_back(ThreadId(i));
        if (process.main_thread != ThreadId(i) || process.replaced_by) continue;
        const std::optional<ProcessId> employer = employer_of(run, process);
        if (employer && (thread.sighting || process.ending.kind == Ending::Kind::running))
            children_.emplace(run.last_image(*employer), ThreadId(i));
    }
}

// A process does what its main thread does, unless another is at work. A sleeper may yet write, but whoever
// has let a pipe stay full or a lock stay locked for this long is not about to change that in its sleep.
std::vector<ThreadId> Crews::at_other_end(ThreadId waiter) const {
    const Sighting& seen = *run_[waiter].sighting;
    const bool has_messages = awaits_a_message(run_, seen);
    std::vector<ThreadId> threads;
    for (const ProcessId peer : seen.peers) {
        // It tells of a worker's end.
        if (is_fork_server(run_[peer]) && run_[peer].parent == run_[waiter].process) {
            for (const ThreadId child : children_of(run_[waiter].process)) {
                if (run_[run_[child].process].parent == peer) threads.push_back(child);
            }
            continue;
        }
        for (const ThreadId id : of(peer)) {
            const bool is_ticking = has_messages && is_heartbeat(run_, id, seen.since);
            const bool could =
                seen.awaited == Awaited::pipe_data ? may_act(run_, id) && !is_ticking : is_busy(run_[id]);
            const bool needs_gil = peer == run_[waiter].process && waits_for_gil(run_[id]);
            if (id != waiter && (could || needs_gil || run_[peer].main_thread == id)) threads.push_back(id);
        }
    }
    if (threads.empty() && seen.peers == std::vector{run_[waiter].process}) threads.push_back(waiter);
    return threads;
}

std::vector<ThreadId> Crews::children_of(ProcessId process) const {
    std::vector<ThreadId> children;
    for (auto [entry, end] = children_.equal_range(process); entry != end; ++entry)
        children.push_back(entry->second);
    return children;
}

std::vector<ThreadId> Crews::with_children(ProcessId process) const {
    std::vector<ThreadId> threads = of(process);
    std::ranges::copy(children_of(process), std::back_inserter(threads));
    return threads;
}

}  // namespace gputrace
