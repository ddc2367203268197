#include "analyzer/model/teardown.h"

#include <algorithm>
#include <map>

namespace gputrace {
namespace {

using Processes = std::map<ProcessId, const read::SeenProcess*>;

// One that was simply killed has left the trace as it was, which is newer than the snapshot.
bool has_shut_down(const Process& process, Time seen) {
    return process.ending.kind == Ending::Kind::exited ||
           std::ranges::any_of(process.asked_to_stop, [&](Time asked) { return asked > seen; });
}

// A waiter is put back, so those that it waits for must not seem to have left it there.
void revive_threads(Run& run, const Processes& processes, Time began) {
    for (Thread& thread : run.threads) {
        if (processes.contains(thread.process) && thread.ended > began) thread.ended.reset();
    }
    for (Hold& hold : run.holds) {
        if (processes.contains(hold.process) && hold.state == HolderState::exited &&
            hold.holder_ended > began)
            hold.state = HolderState::running;
    }
}

void rewind_tables(Run& run, Processes processes, const Restorer& restore) {
    std::erase_if(processes, [](const auto& entry) { return entry.second->tables.empty(); });
    const auto is_theirs = [&](const auto& record) { return processes.contains(record.stack.process); };
    std::erase_if(run.watch.signals, is_theirs);
    std::erase_if(run.watch.places, is_theirs);
    std::erase_if(run.kept_exceptions, is_theirs);
    std::erase_if(run.holds, [&](const Hold& hold) {
        return hold.state != HolderState::running && processes.contains(hold.process);
    });
    for (const auto& [id, seen] : processes) restore.tables(id, seen->tables[0]);
}

}  // namespace

std::set<ProcessId> undo_teardown(Run& run, const Directory& directory, const MonitorJournal& journal,
                                  const KeptSnapshot& taken, Time began, const Restorer& restore) {
    if (!taken.is_broken_off) return {};
    const Time seen = journal.time(taken.snapshot.time);
    Processes processes;
    for (const read::SeenProcess& process : taken.snapshot.processes) {
        const ProcessId id = *directory.process(process.image);
        if (has_shut_down(run[id], seen)) processes.emplace(id, &process);
    }
    revive_threads(run, processes, std::max(began, seen));
    // The snapshot of a job that was at work can be much older than its end.
    if (!taken.is_stall() && !taken.look.has_alarm) return {};
    rewind_tables(run, processes, restore);
    std::set<ProcessId> ids;
    for (const auto& entry : processes) {
        run.processes[size_t(entry.first)].ending.breaks_off_a_hang = taken.look.has_alarm;
        ids.insert(entry.first);
    }
    return ids;
}

}  // namespace gputrace
