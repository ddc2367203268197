// A writer waits at a full pipe, and whoever was to read it waits for the writer.
#include <fmt/format.h>

#include <algorithm>

#include "analyzer/diagnoses/hangs.h"
#include "analyzer/diagnoses/thread_deaths.h"
#include "analyzer/model/fork_server.h"
#include "analyzer/model/rank_activity.h"
#include "analyzer/model/stack_kinds.h"
#include "analyzer/model/wording.h"

namespace gputrace {
namespace {

using namespace std::chrono_literals;

// A forked writer has a copy of the reading end too, but it is its parent who was meant to read.
std::vector<ThreadId> cycle_through_reader(const Evidence& evidence, ThreadId writer) {
    const Run& run = evidence.run;
    const std::optional<ProcessId> parent = employer_of(run, run[run[writer].process]);
    for (const WaitGraph::Edge& edge : evidence.waits.edges(writer)) {
        if (run[edge.to].process != parent || !evidence.waits.is_deadlocked(edge.to)) continue;
        std::vector<ThreadId> cycle = evidence.waits.cycle_of({edge.to});
        if (cycle.empty() || cycle.back() != writer) continue;
        std::rotate(cycle.begin(), cycle.end() - 1, cycle.end());
        return cycle;
    }
    return evidence.waits.cycle_of({writer});
}

// From a writer to a thread beside the main one of the reading process, and on through the children that this
// waits for. Empty unless that leads back to the writer.
std::vector<ThreadId> cycle_through(const Evidence& evidence, ThreadId writer, ThreadId starter) {
    const Run& run = evidence.run;
    std::vector<ThreadId> cycle{writer};
    for (ThreadId id = starter; id != writer; id = evidence.waits.edges(id)[0].to) {
        if (!run[id].sighting || !run[id].wait || run[id].wait->kind != WaitKind::child ||
            evidence.waits.edges(id).empty() || std::ranges::count(cycle, id) != 0)
            return {};
        cycle.push_back(id);
        const auto writes = [&](const WaitGraph::Edge& edge) { return edge.to == writer; };
        if (std::ranges::any_of(evidence.waits.edges(id), writes)) break;
    }
    return cycle;
}

// Nothing records which thread read the pipe. A pump dies first, and the pipe may take hours to fill.
void blame_dead_reader(const Run& run, const std::vector<ThreadId>& cycle, Finding& finding) {
    const ThreadId writer = cycle[0];
    const ProcessId reader = run[cycle[1 % cycle.size()]].process;
    const Time opened = run[run[writer].process].started;
    for (const ThreadDeath& death : thread_deaths(run, *run.watch.seen)) {
        const Thread& dead = run[death.thread];
        const bool came_with_the_writer = cycle.size() > 1 && std::chrono::abs(dead.created - opened) < 1s;
        if (dead.process != reader ||
            (!came_with_the_writer && run[writer].sighting->began_long_after(death.exception->time)))
            continue;
        finding.add_sentence(fmt::format("{}, which may have been reading it, had died of {}",
                                         wording::capitalized(wording::thread(run, death.thread)),
                                         wording::exception(run, *death.exception)));
        finding.blame_first(party(run, death.thread, "raised it here", death.exception->stack));
        return;
    }
}

// `cycle` begins with the writer.
Finding explain_full_pipe(const Run& run, const std::vector<ThreadId>& cycle,
                          Severity severity = Severity::error) {
    const ThreadId writer = cycle[0];
    Finding finding{"pipe-deadlock",
                    severity,
                    severity == Severity::error ? "Deadlock: " : "Possible deadlock: ",
                    "Read the pipe before waiting for its writer, or meanwhile: use communicate() rather "
                    "than wait(), and empty a multiprocessing queue before joining those who put into it.",
                    {},
                    {}};
    finding.summary +=
        cycle.size() == 1 ? fmt::format("{}, and only its own process could read it.", tell_wait(run, writer))
                          : fmt::format("{}, and its reader does not read: {}.", tell_wait(run, writer),
                                        tell_cycle(run, {cycle.begin() + 1, cycle.end()}));
    if (run[writer].sighting->object.starts_with("socket:"))
        finding.advice =
            "A send returns only when the other side has read most of it. Have one side receive "
            "first, and receive before waiting for the sender's end.";
    blame_subprocess_tasks(run, cycle, finding);
    for (size_t i = 1; i <= cycle.size(); ++i) finding.blame(waiting_party(run, cycle[i % cycle.size()]));
    // A queue's feeder is started by the first put.
    if (!has_own_frames(run[stack_now(run[writer])]) && has_own_frames(run[run[writer].creation_stack]))
        finding.blame(creating_party(run, writer, "started the writer here"));
    blame_dead_reader(run, cycle, finding);
    return finding;
}

// The main thread could read, but waits for the task's result: at a future, a queue or an event loop.
Findings find_full_pipe_of_a_task(const Evidence& evidence) {
    const Run& run = evidence.run;
    const MainLine& line = evidence.line;
    for (const ThreadId waiter : line.threads()) {
        if ((!line.waits_without_holder(waiter) && !awaits(run, waiter, Awaited::tasks)) ||
            run[waiter].wait->is_timed || !line.is_standstill(waiter) || line.awaits_a_stop_event(waiter))
            continue;
        const std::vector<const Signal*> signals = line.signals_to(waiter);
        for (const Dependency& dependency : run.dependencies) {
            if (!awaits(run, dependency.waiter, Awaited::pipe_room) ||
                std::ranges::count(dependency.on, waiter) == 0)
                continue;
            for (const ThreadId task : line.crews().of(run[waiter].process)) {
                const bool may_be_awaited =
                    signals.empty() || std::ranges::count(signals, task, &Signal::thread) != 0;
                const std::vector<ThreadId> cycle = cycle_through(evidence, dependency.waiter, task);
                if (!may_be_awaited || cycle.size() < 2) continue;
                Finding finding = explain_full_pipe(run, cycle);
                add_victims(run, line, waiter, finding);
                return {finding};
            }
        }
    }
    return {};
}

bool can_take_part_in_collectives(const Evidence& evidence, ProcessId process) {
    const Run& run = evidence.run;
    return std::ranges::count(run.ranks.all, process, &Rank::process) != 0 ||
           std::ranges::any_of(evidence.line.crews().of(process), [&](ThreadId id) {
               return has_function(run[stack_now(run[id])], {"c10d::", "gloo::"});
           });
}

// A launcher reads its children's output one child at a time, and the first needs another. No record ties a
// rendezvous to whoever was to come, so that is only a warning.
Findings find_full_pipe_of_a_sibling(const Evidence& evidence) {
    const Run& run = evidence.run;
    const MainLine& line = evidence.line;
    for (const Dependency& dependency : run.dependencies) {
        const ThreadId writer = dependency.waiter;
        if (!run.stall || !awaits(run, writer, Awaited::pipe_room)) continue;
        for (const ThreadId first : line.threads()) {
            const std::vector<ThreadId> chain = line.behind(first);
            if (chain.empty() || !is_seen_stuck(run[first]) || run[first].process == run[writer].process ||
                run[chain[0]].process == run[first].process || run[chain[0]].sighting->is_timed)
                continue;
            const auto may_yet_read = [&](ThreadId id) {
                return id != chain[0] && run[id].process == run[chain[0]].process && may_act(run, id);
            };
            const std::string collective = collective_call(run[stack_now(run[first])]);
            const bool needs_it =
                collective.empty()
                    ? run[first].sighting->awaits_a_first_contact &&
                          run[run[first].process].program() == run[run[writer].process].program()
                    : can_take_part_in_collectives(evidence, run[writer].process);
            const auto may_yet_come = [&](ThreadId id) {
                return id != first && run[run[id].process].main_thread == id;
            };
            if (!needs_it || std::ranges::any_of(line.actors(), may_yet_come) ||
                std::ranges::count(dependency.on, chain[0]) == 0 ||
                std::ranges::any_of(dependency.on, may_yet_read))
                continue;
            Finding finding = explain_full_pipe(run, {writer, chain[0], first},
                                                collective.empty() ? Severity::warning : Severity::error);
            finding.add_sentence(collective.empty() ? "It may be the writer that was to come there."
                                                    : fmt::format("That {} needs the writer.", collective));
            finding.advice = "Read all children's output at once, on a thread for each, or send it to files.";
            add_victims(run, line, chain[0], finding);
            return {finding};
        }
    }
    return {};
}

}  // namespace

Findings find_full_pipe(const Evidence& evidence) {
    if (has_nothing_to_explain(evidence)) return {};
    const Run& run = evidence.run;
    for (const ThreadId id : evidence.line.threads()) {
        if (!awaits(run, id, Awaited::pipe_room) || !evidence.waits.is_deadlocked(id) ||
            evidence.line.crews().at_other_end(id).empty())
            continue;
        Finding finding = explain_full_pipe(run, cycle_through_reader(evidence, id));
        add_victims(run, evidence.line, id, finding);
        return {finding};
    }
    const Findings findings = find_full_pipe_of_a_task(evidence);
    return findings.empty() ? find_full_pipe_of_a_sibling(evidence) : findings;
}

}  // namespace gputrace
