// A reader waits at an empty pipe, whose ends belong to every process that has a copy of the descriptor.
#include <fmt/format.h>

#include <algorithm>
#include <csignal>

#include "analyzer/diagnoses/hangs.h"
#include "analyzer/diagnoses/thread_deaths.h"
#include "analyzer/model/fork_server.h"
#include "analyzer/model/last_words.h"
#include "analyzer/model/listeners.h"
#include "analyzer/model/pool_stacks.h"
#include "analyzer/model/scripts.h"
#include "analyzer/model/stack_kinds.h"
#include "analyzer/model/stop_signals.h"
#include "analyzer/model/wording.h"

namespace gputrace {
namespace {

Finding explain_open_pipe(const Run& run, ThreadId reader, const std::vector<ThreadId>& keepers) {
    const bool is_own = keepers[0] == reader;
    Finding finding{"pipe-kept-open",
                    Severity::error,
                    fmt::format("{}, and will see no end of file: {} still has the other end open.",
                                wording::capitalized(tell_wait(run, reader)),
                                is_own ? "its own process"
                                       : fmt::format("process {}, which inherited it,",
                                                     run[run[keepers[0]].process].pid)),
                    "Close each end of a pipe in every process that does not use it. Give a background "
                    "process other streams than its parent's.",
                    {},
                    {}};
    finding.may_be_idleness = true;
    for (const ThreadId keeper : keepers) {
        finding.blame(party(run, keeper, "has the other end, and " + wording::wait(run, run[keeper]),
                            stack_now(run[keeper])));
        if ((!is_own || run[run[keeper].process].is_forked) && run[keeper].creator)
            finding.blame(creating_party(run, keeper, "started it here"));
    }
    // Such as a shell's background job.
    const auto has_own = [](const Party& party) {
        return has_own_frames(party.stack) && party.stack.call_site()->line != 0;
    };
    if (std::ranges::none_of(finding.culprits, has_own)) finding.blame(waiting_party(run, reader));
    return finding;
}

// Where others have put items and it has not, it had another job.
void blame_terminated_worker(const Run& run, ThreadId reader,
                             const std::map<ThreadId, const Signal*>& last_puts, Finding& finding) {
    const auto is_it = [&](const LastWords& words) {
        const auto is_its_own = [&](const auto& put) { return put.second->stack.process == words.process; };
        if (!last_puts.empty() && std::ranges::none_of(last_puts, is_its_own)) return false;
        const Process& worker = run[words.process];
        return was_killed_by_parent(words) && words.killer_stack.process == run[reader].process &&
               was_started_as_worker(worker) && worker.ending.time < *run.watch.seen &&
               !is_in_pool(run[words.stack], PoolPart::worker) &&
               !run[reader].sighting->began_long_after(worker.ending.time);
    };
    const auto words = std::ranges::find_if(run.watch.last_words, is_it);
    if (words == run.watch.last_words.end()) return;
    const Process& worker = run[words->process];
    finding.add_sentence(fmt::format("Process {} {}, which {} had sent.", worker.pid,
                                     wording::ending(worker.ending),
                                     wording::place(run[words->killer_stack])));
    finding.advice = "Expect nothing more from a worker that has been terminated. " + finding.advice;
    finding.blame(dying_party(run, *words));
    finding.blame(party(run, words->killer_tid, "sent the signal here", words->killer_stack));
}

// It was long over when the wait began, and the reader has started another worker since.
bool is_of_an_earlier_stage(const Run& run, const Process& producer, ThreadId reader) {
    const auto is_later_worker = [&](const Process& other) {
        return other.started > producer.ending.time && was_started_as_worker(other) &&
               employer_of(run, other) == run[reader].process;
    };
    return run[reader].sighting->began_long_after(producer.ending.time) &&
           std::ranges::any_of(run.processes, is_later_worker);
}

// A queue's reader always has the other end of its pipe too, and is told of the end by a sentinel.
Finding explain_deserted_queue(const Run& run, ThreadId reader) {
    Finding finding{
        "signaller-gone",
        Severity::error,
        wording::capitalized(tell_wait(run, reader)) +
            ", but whoever could put into that queue has ended, or closed it.",
        "Have each producer put a sentinel, on every path out of it. An item that cannot be pickled is "
        "dropped, with only a traceback on stderr.",
        {},
        {}};
    finding.may_be_idleness = true;
    std::map<ThreadId, const Signal*> last_puts;
    for (const Signal& signal : run.watch.signals) {
        if (run[signal.thread].sighting ||
            employer_of(run, run[signal.stack.process]) != run[reader].process ||
            wording::python_primitive(run[signal.stack]) != "multiprocessing.Queue.put" ||
            is_of_an_earlier_stage(run, run[signal.stack.process], reader))
            continue;
        const Signal*& last = last_puts[signal.thread];
        if (last == nullptr || signal.time > last->time) last = &signal;
    }
    blame_terminated_worker(run, reader, last_puts, finding);
    for (const auto& [thread, put] : last_puts)
        finding.blame(party(run, thread, "last put into a queue here, and then ended", put->stack));
    finding.blame(waiting_party(run, reader));
    return finding;
}

// The child whose output is being read has ended, and left the pipe to a descendant that does not use it.
// In a script's `train | tee`, it is the reader's sibling, and its descendant may be the job: only a server
// that is idle counts.
bool is_left_to_orphans(const Run& run, ThreadId reader, const std::vector<ThreadId>& keepers) {
    return !keepers.empty() && std::ranges::all_of(keepers, [&](ThreadId id) {
        const Thread& keeper = run[id];
        const std::optional<ProcessId> parent = run[keeper.process].parent;
        if (is_busy(keeper) || keeper.process == run[reader].process) return false;
        if (!parent) return run[keeper.process].started > run[run[reader].process].started;
        const Process& ended = run[run.last_image(*parent)];
        if (!ended.ending.is_over() || ended.ending.time >= *run.watch.seen || !ended.parent) return false;
        const ProcessId starter = run.last_image(*ended.parent);
        const bool is_idle =
            !is_shell(ended) && is_seen_stuck(keeper) &&
            (is_in_socket_server(run[keeper.sighting->stack]) || only_awaits_signals(keeper));
        return starter == run[reader].process ||
               (run.stall && is_idle && is_shell(run[starter]) && run[run[reader].process].parent == starter);
    });
}

// A parent has closed a child's input and waits for it, but has forked others meanwhile, which do nothing.
bool is_left_to_idle_siblings(const Run& run, const MainLine& line, ThreadId reader,
                              const std::vector<ThreadId>& keepers) {
    const std::vector<ThreadId> chain = line.behind(reader);
    return std::ranges::all_of(keepers, [&](ThreadId id) {
        const Process& keeper = run[run[id].process];
        const auto is_waiting_parent = [&](ThreadId waiter) {
            return keeper.parent == run[waiter].process && !run[waiter].wait->is_timed;
        };
        // As the reader does, but its own input is open.
        const bool awaits_its_input =
            awaits(run, id, Awaited::pipe_data) && keeper.parent &&
            std::ranges::count(run[id].sighting->peers, *keeper.parent) != 0 &&
            run[stack_now(run[id])].signature() == run[stack_now(run[reader])].signature();
        return keeper.is_forked && (only_awaits_signals(run[id]) || awaits_its_input) &&
               !may_be_woken_by_a_handler(keeper) && std::ranges::any_of(chain, is_waiting_parent);
    });
}

// Otherwise a process that reads its own pipe may be waiting for its signal handler.
bool has_lost_a_writer(const Run& run, ThreadId reader) {
    const ProcessId own = run[reader].process;
    return std::ranges::any_of(run.threads,
                               [&](const Thread& thread) { return thread.process == own && thread.ended; }) ||
           std::ranges::any_of(run.processes, [&](const Process& process) {
               return employer_of(run, process) == own && !process.replaced_by &&
                      process.ending.kind != Ending::Kind::running && process.ending.time < *run.watch.seen &&
                      !(process.main_thread && run[*process.main_thread].sighting);
           });
}

// The child that was to write has ended, and others, which were forked while the pipe was open, do nothing.
bool is_left_to_idle_children(const Run& run, ThreadId reader, const std::vector<ThreadId>& keepers) {
    const auto is_idle_child = [&](ThreadId id) {
        const Process& keeper = run[run[id].process];
        return keeper.is_forked && keeper.parent == run[reader].process && only_awaits_signals(run[id]) &&
               run[id].sighting->awaited != Awaited::futex && !may_be_woken_by_a_handler(keeper);
    };
    return !run[reader].sighting->is_timed && std::ranges::all_of(keepers, is_idle_child) &&
           has_lost_a_writer(run, reader);
}

// A child is the likelier one to have had the pipe's other end.
bool has_no_child_beside_it(const Run& run, const ThreadDeath& death) {
    return std::ranges::none_of(run.processes, [&](const Process& process) {
        return employer_of(run, process) == run[death.thread].process &&
               (!process.ending.is_over() || process.ending.time > run[death.thread].created);
    });
}

// Its parent has closed its own copy of the writing end, and waits for it. No handler could write there.
bool has_kept_inherited_end(const Run& run, const MainLine& line, ThreadId reader) {
    const Process& own = run[run[reader].process];
    const std::vector<ThreadId> chain = line.behind(reader);
    return own.is_forked && !chain.empty() && run[chain.back()].process != run[reader].process &&
           std::ranges::none_of(chain, [&](ThreadId id) { return run[id].wait->is_timed; }) &&
           !may_be_woken_by_a_handler(own) && !SignalMasks::has(own.signals.caught_signals, SIGCHLD) &&
           !line.has_helper(reader);
}

// A child that serves clients reads its input only to learn of its parent's end, and a request makes it
// write.
bool is_a_server_s_lifeline(const Run& run, const MainLine& line, ThreadId reader) {
    return awaits(run, reader, Awaited::pipe_data) && !awaits_a_message(run, *run[reader].sighting) &&
           run[reader].process != run[line.threads()[0]].process &&
           std::ranges::count(run[reader].sighting->peers, run[run[reader].process].parent) != 0 &&
           std::ranges::any_of(line.crews().of(run[reader].process),
                               [&](ThreadId id) { return awaits_clients(run, id); });
}

// Others may have a copy of that end, such as the parent of both, but this is the one that uses it.
std::optional<ThreadId> reader_at_far_end(const Run& run, ThreadId reader,
                                          const std::vector<ThreadId>& others) {
    const auto found = std::ranges::find_if(others, [&](ThreadId id) {
        return awaits(run, id, Awaited::pipe_data) && !run[id].sighting->far_end.empty() &&
               run[id].sighting->far_end == run[reader].sighting->object;
    });
    return found != others.end() ? std::optional(*found) : std::nullopt;
}

std::optional<Finding> explain(const Evidence& evidence, ThreadId id) {
    const Run& run = evidence.run;
    const MainLine& line = evidence.line;
    const std::vector<ThreadId> others = line.crews().at_other_end(id);
    const bool is_in_cycle = evidence.waits.is_deadlocked(id);
    if (others.empty()) return std::nullopt;
    const bool is_deserted = is_in_cycle && others[0] == id &&
                             (has_lost_a_writer(run, id) || has_kept_inherited_end(run, line, id));
    if (is_deserted && wording::python_primitive(run[stack_now(run[id])]) == "multiprocessing.Queue.get")
        return explain_deserted_queue(run, id);
    if (auto death = is_deserted ? explain_by_dead_thread(run, id, tell_wait(run, id), has_no_child_beside_it)
                                 : std::nullopt)
        return death;
    if (is_deserted || is_left_to_orphans(run, id, others) ||
        is_left_to_idle_siblings(run, line, id, others) || is_left_to_idle_children(run, id, others))
        return explain_open_pipe(run, id, others);
    if (!is_in_cycle || others[0] == id || line.has_helper(id)) return std::nullopt;
    std::vector<ThreadId> cycle = evidence.waits.cycle_of({id});
    if (std::ranges::any_of(cycle,
                            [&](ThreadId member) { return is_a_server_s_lifeline(run, line, member); }))
        return std::nullopt;
    // A handler writes to its own process's pipe, also while the main thread joins the reader.
    const auto joins = [&](ThreadId member) { return run[member].wait->kind == WaitKind::thread; };
    if (line.may_await_stop_signal(id) && std::all_of(cycle.begin() + 1, cycle.end(), joins))
        return std::nullopt;
    const auto feeds_a_pool = [&](ThreadId other) {
        return is_in_pool(run[stack_now(run[other])], PoolPart::input);
    };
    const auto ends_a_pool = [&](ThreadId member) {
        return is_in_pool(run[stack_now(run[member])], PoolPart::termination);
    };
    if (std::ranges::any_of(cycle, ends_a_pool) && std::ranges::any_of(line.threads(), feeds_a_pool))
        return std::nullopt;
    const std::optional<ThreadId> partner = reader_at_far_end(run, id, others);
    if (partner) cycle = {id, *partner};
    Finding finding{
        "pipe-deadlock",
        Severity::error,
        fmt::format("Deadlock over a pipe: {}.", tell_cycle(run, cycle)),
        "Nobody who could write to this pipe, or close it, can move. Send the message that its reader waits "
        "for, such as one sentinel for each worker, and close the ends that a process does not use.",
        {},
        {}};
    const bool is_for_gil = run[cycle.back()].wait->lock.kind == LockKind::gil;
    finding.may_be_idleness = !is_for_gil;
    if (partner)
        finding.advice =
            "Both ends of one connection wait to receive. Have one of them send first, and look for a "
            "message that was skipped.";
    if (is_for_gil)
        finding.advice =
            "Release the GIL before blocking in native code (py::gil_scoped_release, "
            "Py_BEGIN_ALLOW_THREADS).";
    blame_subprocess_tasks(run, cycle, finding);
    for (const ThreadId member : cycle) finding.blame(waiting_party(run, member));
    return finding;
}

}  // namespace

Findings find_empty_pipe(const Evidence& evidence) {
    if (has_nothing_to_explain(evidence)) return {};
    const Run& run = evidence.run;
    for (const ThreadId id : evidence.line.threads()) {
        std::optional<Finding> finding =
            awaits(run, id, Awaited::pipe_data) ? explain(evidence, id) : std::nullopt;
        if (!finding) continue;
        add_victims(run, evidence.line, id, *finding);
        return {*finding};
    }
    return {};
}

}  // namespace gputrace
