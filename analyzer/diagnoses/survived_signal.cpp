// A process tells its child to end and waits for that, but the child ignores the signal or handles it and
// goes on.
#include <fmt/format.h>

#include <algorithm>
#include <csignal>

#include "analyzer/diagnoses/hangs.h"
#include "analyzer/model/pool_stacks.h"
#include "analyzer/model/stack_kinds.h"
#include "analyzer/model/wording.h"

namespace gputrace {
namespace {

using Fate = SurvivedSignal::Fate;

bool waits_for_its_end(const Run& run, ThreadId waiter, const SurvivedSignal& sent) {
    const Thread& thread = run[waiter];
    return thread.process == sent.stack.process && thread.wait && !thread.wait->is_timed &&
           thread.wait->since >= sent.time && thread.sighting->is_lasting &&
           thread.sighting->activity == Activity::blocked;
}

// It may be shutting down in its own time, or with another's help.
bool may_yet_end(const Run& run, const MainLine& line, ThreadId id, const SurvivedSignal& sent) {
    const Sighting& seen = *run[id].sighting;
    if (run[id].wait && run[id].wait->kind == WaitKind::device) return true;
    if (SignalMasks::has(run[sent.target].signals.caught_signals, SIGALRM)) return true;
    const auto idles = [&](ThreadId thread) {
        return idles_for_ever(run, thread, sent.time) || only_awaits_signals(run[thread]);
    };
    if (!idles(id) &&
        (!seen.is_lasting || seen.is_timed || seen.activity != Activity::blocked || may_act(run, id)))
        return true;
    // It may look at the handler's flag after its timeout, or be a task that is being drained.
    const auto will_wake = [&](ThreadId other) {
        const Stack& stack = run[stack_now(run[other])];
        return run[other].sighting && run[other].sighting->is_timed && !idles(other) &&
               (has_own_frames(stack) || is_in_executor_task(stack));
    };
    return std::ranges::any_of(line.crews().of(sent.target), will_wake) ||
           std::ranges::any_of(line.actors(), [&](ThreadId other) { return !idles(other); });
}

// A handler that the worker set for itself may be meant to end it gently.
bool was_not_meant_for_it(const SurvivedSignal& sent) {
    return sent.fate == Fate::ignored || sent.is_handler_inherited;
}

// Whatever runs above a worker's wait for its next task is the handler.
bool is_between_tasks(const Stack& stack) { return stack.has("get", "/multiprocessing/queues.py"); }

// A pool keeps its workers' queue locked while it ends them, so one that survives is part of a cycle.
std::optional<size_t> cycle_through(const Evidence& evidence, ThreadId waiter) {
    const Thread& thread = evidence.run[waiter];
    const auto is_waiter = [&](const Party& party) {
        return party.process == thread.process && party.tid == thread.tid;
    };
    for (size_t i = 0; i < evidence.earlier.size(); ++i) {
        const Finding& finding = evidence.earlier[i];
        if (finding.kind == "deadlock" && std::ranges::any_of(finding.culprits, is_waiter)) return i;
    }
    return std::nullopt;
}

std::string tell_fate(const Run& run, const SurvivedSignal& sent) {
    if (sent.fate == Fate::ignored) return "ignores that signal";
    if (sent.fate == Fate::pending) return "has that signal blocked";
    if (run[sent.handler].frames.empty()) return "has a handler for it, and went on";
    return fmt::format(
        "has {} in {}, and went on",
        sent.is_handler_inherited ? "inherited a handler for it that its parent set" : "set a handler for it",
        wording::place(run[sent.handler]));
}

Finding explain(const Run& run, const MainLine& line, ThreadId id, const SurvivedSignal& sent,
                Severity severity) {
    const ThreadId waiter = line.behind(id)[0];
    const std::string name = wording::signal(sent.signal);
    Finding finding{
        "signal-ignored",
        severity,
        fmt::format("{} sent {} to process {} in {}, and waits for it to end. But that process {}: {}.",
                    wording::capitalized(wording::thread(run, waiter)), name, run[sent.target].pid,
                    wording::place(run[sent.stack]), tell_fate(run, sent), tell_wait(run, id)),
        sent.is_handler_inherited
            ? "A forked worker keeps its parent's signal handlers. Restore the default as it starts, with "
              "signal.signal(signal." +
                  name + ", signal.SIG_DFL), or start it with spawn."
            : "Have the signal end that process, or wait with a timeout and then send SIGKILL.",
        {},
        {}};
    if (sent.fate == Fate::handled && !run[sent.handler].frames.empty()) {
        const ProcessId setter = sent.is_handler_inherited ? sent.stack.process : sent.target;
        finding.blame(party(run, run[setter].main_thread.value_or(id), "set the handler here", sent.handler));
    }
    finding.blame(party(run, id, fmt::format("has survived {}, and {}", name, wording::wait(run, run[id])),
                        stack_now(run[id])));
    finding.blame(party(run, sent.tid, "sent the signal here", sent.stack));
    add_victims(run, line, waiter, finding);
    return finding;
}

}  // namespace

Findings find_survived_signal(const Evidence& evidence) {
    const Run& run = evidence.run;
    if (run.watch.survived_signals.empty()) return {};
    const MainLine& line = evidence.line;
    for (const SurvivedSignal& sent : run.watch.survived_signals) {
        const ThreadId id = *run[sent.target].main_thread;
        const std::vector<ThreadId> chain = line.behind(id);
        if (chain.empty() || !waits_for_its_end(run, chain[0], sent) ||
            run[id].sighting->activity == Activity::stopped)
            continue;
        const bool is_pool_s =
            is_in_pool(run[sent.stack], PoolPart::termination) && was_not_meant_for_it(sent);
        const std::optional<size_t> cycle = is_pool_s ? cycle_through(evidence, chain[0]) : std::nullopt;
        if (!cycle && has_nothing_to_explain(evidence)) continue;
        const Severity severity = cycle || !may_yet_end(run, line, id, sent) ? Severity::error
                                  : is_pool_s && !is_between_tasks(run[stack_now(run[id])])
                                      ? Severity::warning
                                      : Severity::note;
        if (severity == Severity::note && !run.stall) continue;
        Finding finding = explain(run, line, id, sent, severity);
        if (cycle) finding.retells = {*cycle};
        return {finding};
    }
    return {};
}

}  // namespace gputrace
