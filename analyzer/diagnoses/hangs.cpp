#include "analyzer/diagnoses/hangs.h"

#include <fmt/format.h>

#include <algorithm>

#include "analyzer/model/tasks.h"
#include "analyzer/model/wording.h"

namespace gputrace {

bool is_across_ranks(const Finding& finding) {
    return finding.kind.starts_with("rank") || finding.kind.starts_with("collective-");
}

bool is_about_a_hang(const Finding& finding) {
    static const std::set<std::string> kinds = {"deadlock",
                                                "self-deadlock",
                                                "lock-holder-exited",
                                                "lock-leaked",
                                                "lock-not-shared",
                                                "lock-damaged",
                                                "lock-inherited-across-fork",
                                                "threads-lost-in-fork",
                                                "worker-died",
                                                "pipe-deadlock",
                                                "pipe-kept-open",
                                                "file-lock-kept",
                                                "exit-blocked",
                                                "event-loop-blocked",
                                                "lost-wakeup",
                                                "signaller-gone",
                                                "signal-ignored",
                                                "standstill",
                                                "spin",
                                                "poll",
                                                "device-wait",
                                                "stopped",
                                                "ptx-compilation"};
    if (finding.kind == "item-dropped") return finding.severity == Severity::error;
    return finding.severity != Severity::note && (kinds.contains(finding.kind) || is_across_ranks(finding));
}

bool has_nothing_to_explain(const Evidence& evidence) {
    return !evidence.run.watch.seen || std::ranges::any_of(evidence.earlier, [](const Finding& finding) {
        return finding.accounts_for_stall || (is_about_a_hang(finding) && finding.kind != "ptx-compilation");
    });
}

bool has_nothing_to_suspect(const Evidence& evidence) {
    return has_nothing_to_explain(evidence) ||
           std::ranges::count(evidence.earlier, Severity::error, &Finding::severity) != 0;
}

bool goes_through_descriptor(const Run& run, const std::vector<ThreadId>& members) {
    return std::ranges::any_of(
        members, [&](ThreadId id) { return run[id].sighting && !run[id].sighting->peers.empty(); });
}

std::string tell_wait(const Run& run, ThreadId waiter) {
    return fmt::format("{} in {} {}", wording::thread(run, waiter),
                       wording::place(run[stack_now(run[waiter])]), wording::wait(run, run[waiter]));
}

bool awaits(const Run& run, ThreadId id, Awaited awaited) {
    return is_seen_stuck(run[id]) && run[id].sighting->awaited == awaited;
}

std::string tell_cycle(const Run& run, const std::vector<ThreadId>& cycle) {
    std::vector<std::string> links;
    links.reserve(cycle.size());
    for (const ThreadId id : cycle) links.push_back(tell_wait(run, id));
    return wording::listed(links);
}

std::vector<ThreadId> with_every_rank(const Run& run, std::vector<ThreadId> waiters) {
    for (const Rank& rank : run.ranks.all) {
        const std::optional<ThreadId> main = rank.process ? run[*rank.process].main_thread : std::nullopt;
        if (run.stall && main && std::ranges::count(waiters, *main) == 0) waiters.push_back(*main);
    }
    return waiters;
}

void add_victim_unless_blamed(Party victim, Finding& finding) {
    const bool is_blamed = std::ranges::any_of(finding.culprits, [&](const Party& culprit) {
        return culprit.tid == victim.tid && culprit.stack.signature() == victim.stack.signature();
    });
    if (!is_blamed) finding.add_victim(std::move(victim));
}

void add_victims(const Run& run, const MainLine& line, ThreadId waiter, Finding& finding) {
    std::vector<ThreadId> victims = line.behind(waiter);
    victims.insert(victims.begin(), waiter);
    for (const ThreadId id : victims) add_victim_unless_blamed(waiting_party(run, id), finding);
}

const Signal* last_release_of(const Run& run, ThreadId thread, std::string_view primitive) {
    const Signal* last = nullptr;
    for (const Signal& signal : run.watch.signals) {
        if (signal.thread == thread && signal.kind == format::SignalKind::released &&
            (last == nullptr || signal.time > last->time) &&
            wording::python_primitive(run[signal.stack]) == primitive)
            last = &signal;
    }
    return last;
}

void blame_subprocess_tasks(const Run& run, const std::vector<ThreadId>& cycle, Finding& finding) {
    for (const ThreadId id : cycle) {
        if (!run[id].sighting) continue;
        for (const AsyncTask& task : run[id].sighting->tasks) {
            if (may_await_a_subprocess(task)) finding.blame(task_party(run, id, task));
        }
    }
}

Party task_party(const Run& run, ThreadId loop, const AsyncTask& task) {
    Party of_task = party(run, loop, state_of(task), StackRef{run[loop].process});
    of_task.who = "a task of " + of_task.who;
    of_task.stack = task.stack;
    return of_task;
}

Party creating_party(const Run& run, ThreadId created, std::string role) {
    // An exec has no stack, and a shell's fork has none of the program's code.
    const auto was_started_by_the_program = [&](ThreadId id) {
        return std::ranges::any_of(run[run[id].creation_stack].frames, [](const Frame& frame) {
            return frame.is_python || (!frame.is_in_library() && !frame.module.starts_with("/bin/") &&
                                       !frame.module.starts_with("/usr/bin/"));
        });
    };
    for (ThreadId id = created; run[id].creator && run[*run[id].creator].process < run[id].process;
         id = *run[id].creator) {
        if (!was_started_by_the_program(id)) continue;
        created = id;
        break;
    }
    const Thread& thread = run[created];
    return party(run, thread.creator.value_or(created), std::move(role), thread.creation_stack);
}

}  // namespace gputrace
