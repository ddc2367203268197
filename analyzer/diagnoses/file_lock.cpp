// Hangs on file locks, which belong to every process that has a copy of the descriptor.
#include <fmt/format.h>

#include <algorithm>

#include "analyzer/diagnoses/hangs.h"
#include "analyzer/model/build_sightings.h"
#include "analyzer/model/pool_stacks.h"
#include "analyzer/model/stack_kinds.h"
#include "analyzer/model/wording.h"

namespace gputrace {
namespace {

// flock(1) takes a lock for the shell that runs it.
bool has_run_the_taker(const Run& run, ProcessId keeper, const Sighting& seen) {
    return std::ranges::any_of(run.processes, [&](const Process& taker) {
        return taker.pid == seen.taken_by && taker.parent == keeper && !taker.is_forked;
    });
}

bool is_with_its_taker(const Run& run, const Sighting& seen) {
    return seen.taken_by == 0 || std::ranges::any_of(seen.peers, [&](ProcessId peer) {
               return run[peer].pid == seen.taken_by || has_run_the_taker(run, peer, seen);
           });
}

Finding explain_kept_lock(const Run& run, ThreadId waiter, ThreadId keeper) {
    const Sighting& seen = *run[waiter].sighting;
    const Process& process = run[run[keeper].process];
    const bool is_inherited = seen.taken_by != 0 && seen.taken_by != process.pid &&
                              !has_run_the_taker(run, run[keeper].process, seen);
    Finding finding{
        "file-lock-kept", Severity::error, wording::capitalized(tell_wait(run, waiter)), "", {}, {}};
    if (is_inherited) {
        finding.summary += fmt::format(
            ". Process {} took it, but process {} inherited the descriptor and so keeps it locked.",
            seen.taken_by, process.pid);
        finding.advice =
            "Unlock with LOCK_UN rather than by closing the file, close it in the child, or start workers "
            "outside the locked section.";
    } else if (run[keeper].process == run[waiter].process) {
        finding.summary += ", which its own process holds through another descriptor.";
        finding.advice =
            "A flock belongs to one opening of the file. Lock through the same descriptor, or release the "
            "first lock.";
    } else {
        finding.summary += fmt::format(", which process {} keeps: {}.", process.pid, tell_wait(run, keeper));
        finding.advice = "Do not wait for another process while holding a file lock that it needs.";
    }
    finding.blame(
        party(run, keeper, "keeps the lock, and " + wording::wait(run, run[keeper]), stack_now(run[keeper])));
    if (seen.system_call == kBusyDatabase) {
        finding.severity = Severity::warning;
        finding.advice =
            "That process has a transaction open. Commit it before waiting for others: this wait ends only "
            "with SQLite's timeout, as \"database is locked\".";
    }
    if (is_inherited && process.is_forked) finding.blame(forking_party(run, process));
    if (is_inherited && !process.is_forked && run[keeper].creator)
        finding.blame(creating_party(run, keeper, "started it here"));
    return finding;
}

Finding explain_crossed_locks(const Run& run, const std::vector<ThreadId>& cycle) {
    const bool are_all_files =
        std::ranges::all_of(cycle, [&](ThreadId member) { return awaits(run, member, Awaited::file_lock); });
    Finding finding{
        "file-lock-kept",
        Severity::error,
        fmt::format("Deadlock over {}, each of which the next one holds: {}.",
                    are_all_files ? "file locks" : "a file lock and other locks", tell_cycle(run, cycle)),
        are_all_files ? "Lock these files in one order everywhere."
                      : "Take these locks in one order everywhere.",
        {},
        {}};
    for (const ThreadId member : cycle) finding.blame(waiting_party(run, member));
    return finding;
}

// A file lock is a process's, so any of its threads may be the one that is using it.
bool may_be_released(const Evidence& evidence, ThreadId waiter) {
    const Run& run = evidence.run;
    const std::vector<ProcessId>& keepers = run[waiter].sighting->peers;
    const auto is_a_keeper_s = [&](const Thread& thread) {
        return std::ranges::count(keepers, thread.process) != 0;
    };
    const auto may_use_it = [&](ThreadId id) {
        return id != waiter && is_a_keeper_s(run[id]) && !evidence.waits.is_deadlocked(id) &&
               !is_heartbeat(run, id, run[waiter].sighting->since);
    };
    const auto has_just_ended = [&](const Thread& thread) {
        return is_a_keeper_s(thread) && !thread.sighting &&
               thread.ended > *run.watch.seen - stall_threshold(run[thread.process]) / 2;
    };
    return std::ranges::any_of(evidence.line.actors(), may_use_it) ||
           std::ranges::any_of(run.threads, has_just_ended);
}

// A service that keeps a lock against its standby waits for its stop signal, or for outside input.
bool is_stuck_for_good(const Run& run, const MainLine& line, ThreadId waiter, ThreadId keeper) {
    return line.waits_without_holder(keeper) &&
           (awaits_shared_object(run[keeper]) || !line.signals_to(keeper).empty()) &&
           !run[keeper].wait->is_timed && !line.may_await_stop_signal(keeper) && line.is_standstill(waiter);
}

// A pool or a queue does not say which worker it waits for, so no cycle is seen and the line may not get
// there.
std::optional<Finding> explain_worker_locked_out(const Run& run, const MainLine& line, ThreadId parent) {
    const Stack& stack = run[stack_now(run[parent])];
    if (!run[parent].sighting->is_lasting || may_act(run, parent) || !line.is_standstill(parent) ||
        !(awaits_pool(stack) || awaits_future(stack) || is_in_queue_get(stack)))
        return std::nullopt;
    for (const ThreadId worker : line.crews().children_of(run[parent].process)) {
        if (!awaits(run, worker, Awaited::file_lock) ||
            std::ranges::count(run[worker].sighting->peers, run[parent].process) == 0)
            continue;
        Finding finding = explain_kept_lock(run, worker, parent);
        finding.add_victim(waiting_party(run, worker));
        return finding;
    }
    return std::nullopt;
}

std::optional<Finding> explain(const Evidence& evidence, ThreadId id) {
    const Run& run = evidence.run;
    const MainLine& line = evidence.line;
    if (!awaits(run, id, Awaited::file_lock)) return std::nullopt;
    const std::vector<ThreadId> others = line.crews().at_other_end(id);
    const bool is_in_cycle = evidence.waits.is_deadlocked(id);
    if (others.empty()) return std::nullopt;
    const bool taker_has_it = is_with_its_taker(run, *run[id].sighting);
    if (taker_has_it && may_be_released(evidence, id)) return std::nullopt;
    if (!is_in_cycle && taker_has_it && is_stuck_for_good(run, line, id, others[0])) {
        Finding finding = explain_kept_lock(run, id, others[0]);
        finding.severity = Severity::warning;
        finding.advice =
            "Find out what was to end that wait. Do not wait while holding a file lock that others need.";
        return finding;
    }
    if (!is_in_cycle &&
        (taker_has_it || std::ranges::any_of(others, [&](ThreadId other) { return is_busy(run[other]); })))
        return std::nullopt;
    const std::vector<ThreadId> cycle = is_in_cycle ? evidence.waits.cycle_of({id}) : others;
    const auto awaits_lock = [&](ThreadId member) {
        return awaits(run, member, Awaited::file_lock) || run[member].wait->kind == WaitKind::lock;
    };
    if (is_in_cycle && taker_has_it && cycle.size() > 1 && std::ranges::all_of(cycle, awaits_lock))
        return explain_crossed_locks(run, cycle);
    return explain_kept_lock(run, id, cycle[is_in_cycle && cycle.size() > 1 ? 1 : 0]);
}

}  // namespace

Findings find_kept_file_lock(const Evidence& evidence) {
    if (has_nothing_to_explain(evidence)) return {};
    const Run& run = evidence.run;
    const MainLine& line = evidence.line;
    for (const ThreadId id : line.threads()) {
        std::optional<Finding> finding = explain(evidence, id);
        if (!finding) continue;
        add_victims(run, line, id, *finding);
        return {*finding};
    }
    for (const ThreadId id : line.threads()) {
        if (const std::optional<Finding> finding = explain_worker_locked_out(run, line, id))
            return {*finding};
    }
    return {};
}

}  // namespace gputrace
