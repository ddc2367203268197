// The program has finished, and its exit waits for a thread or worker that nobody tells to stop.
#include <fmt/format.h>

#include <algorithm>

#include "analyzer/diagnoses/first_failure.h"
#include "analyzer/diagnoses/hangs.h"
#include "analyzer/model/build_sightings.h"
#include "analyzer/model/stack_kinds.h"
#include "analyzer/model/wording.h"

namespace gputrace {
namespace {

// It would go on like this for ever, left to itself.
bool waits_for_orders(const Run& run, const MainLine& line, ThreadId id) {
    const Sighting& seen = *run[id].sighting;
    if (!seen.is_lasting || seen.awaited == Awaited::outside || seen.loop_acts_in_time ||
        (seen.lacks_source && seen.is_timed) || (seen.activity == Activity::blocked && seen.is_timed))
        return false;
    if (seen.activity == Activity::polling || seen.activity == Activity::spinning)
        return run[id].wait->kind != WaitKind::device;
    // Workers take turns at their queue.
    return line.waits_without_holder(id) || seen.awaited == Awaited::pipe_data ||
           wording::python_primitive(run[stack_now(run[id])]) == "multiprocessing.Queue.get";
}

// Its timeouts are too long for a snapshot to see it poll.
bool keeps_asking_for_a_task(const Run& run, ThreadId id, Time since) {
    const Sighting& seen = *run[id].sighting;
    return seen.is_lasting && seen.activity == Activity::blocked && has_woken_since(run, id, since) &&
           wording::python_primitive(run[stack_now(run[id])]).ends_with("Queue.get");
}

const Exception* exception_of(const Run& run, const Thread& exiter) {
    const auto found = std::ranges::find_if(run.exceptions, [&](const Exception& exception) {
        return exception.tid == exiter.tid && exception.type != "KeyboardInterrupt";
    });
    return found != run.exceptions.end() ? &*found : nullptr;
}

// A service may start its threads and leave the rest to them.
bool may_have_left_it_in_charge(const Run& run, const Thread& exiter, const Thread& thread) {
    return exception_of(run, exiter) == nullptr &&
           exiter.wait->since - thread.created < stall_threshold(run[exiter.process]);
}

// One that is finishing its work may stop the others afterwards.
bool has_thread_that_may_finish(const Run& run, const MainLine& line, ThreadId id, Time since) {
    return std::ranges::any_of(line.crews().of(run[id].process), [&](ThreadId other) {
        return other != id && run[run[id].process].main_thread != other && may_act(run, other) &&
               !idles_for_ever(run, other, since);
    });
}

// Where no hook sees which thread is joined, this one may be a daemon, unless Python has no other.
bool is_surely_awaited(const Run& run, const MainLine& line, ThreadId exiter, ThreadId id) {
    return line.is_link(exiter) ||
           std::ranges::none_of(line.crews().of(run[id].process), [&](ThreadId other) {
               return other != id && other != exiter &&
                      std::ranges::any_of(run[stack_now(run[other])].frames, &Frame::is_python);
           });
}

// Nothing if the thread may yet end, or is not meant to.
std::optional<Severity> judge(const Run& run, const MainLine& line, ThreadId exiter, ThreadId id) {
    const Time since = run[exiter].wait->since;
    const bool may_be_service = may_have_left_it_in_charge(run, run[exiter], run[id]);
    if (line.has_helper(id, {id}) || (may_be_service && line.may_await_stop_signal(id))) return std::nullopt;
    if (waits_for_orders(run, line, id)) return Severity::error;
    // A server of metrics or the like, which outlives the program that it was for.
    if (run.stall && run[id].sighting->awaited == Awaited::outside && run[exiter].sighting->is_lasting &&
        exception_of(run, run[exiter]) != nullptr && is_surely_awaited(run, line, exiter, id))
        return Severity::warning;
    if (!run[exiter].sighting->is_lasting || !is_surely_awaited(run, line, exiter, id) ||
        has_thread_that_may_finish(run, line, id, since))
        return std::nullopt;
    if (keeps_asking_for_a_task(run, id, since) ||
        (is_heartbeat(run, id, since) && !run[id].sighting->loop_observes))
        return Severity::error;
    // What it calls may do something useful, or raise an exception one day.
    return idles_for_ever(run, id, since) && !may_be_service ? std::optional(Severity::warning)
                                                             : std::nullopt;
}

std::string doing(const Run& run, const Thread& thread) {
    const bool is_at_a_queue = wording::python_primitive(run[stack_now(thread)]).ends_with("Queue.get");
    return thread.sighting->loop_never_ends && !is_at_a_queue ? "goes round an endless loop"
                                                              : wording::wait(run, thread);
}

// The exit has waited for one of its forerunners, so they are no daemons.
bool is_heir_of_its_like(const Run& run, ThreadId id, Time since) {
    const StackRef start = run[id].creation_stack;
    bool was_awaited = false;
    for (int generation = 0; generation < 3; ++generation) {
        if (!run[id].creator) return false;
        id = *run[id].creator;
        if (!run[id].ended || run[id].created < since || run[id].creation_stack.id != start.id) return false;
        was_awaited = was_awaited || run[id].joiner == run[run[id].process].main_thread;
    }
    return was_awaited;
}

// Pairs of a thread that is exiting and one that it waits for.
std::vector<std::pair<ThreadId, ThreadId>> waits_at_exit(const Run& run, const MainLine& line) {
    std::vector<std::pair<ThreadId, ThreadId>> waits;
    for (const ThreadId id : line.threads()) {
        const std::vector<ThreadId> chain = line.behind(id);
        if (!chain.empty() && is_exiting(run[stack_now(run[chain[0]])]) &&
            (run[chain[0]].wait->kind == WaitKind::thread || run[chain[0]].wait->kind == WaitKind::child))
            waits.emplace_back(chain[0], id);
        // From 3.13 Python joins its threads where no hook sees which. It is one that runs the program's
        // code.
        if (!is_in_python_function(run[stack_now(run[id])], "_shutdown") || !line.waits_without_holder(id))
            continue;
        for (const ThreadId other : line.crews().of(run[id].process)) {
            if (other != id && run[other].sighting && has_own_frames(run[run[other].sighting->stack]))
                waits.emplace_back(id, other);
        }
    }
    return waits;
}

// What ended the program of a job that has yet to exit, and that nothing else explains; or null.
const Exception* exception_before_unfinished_exit(const Evidence& evidence) {
    const Run& run = evidence.run;
    const Process& process = run[run.root()];
    if (!process.main_thread || process.ending.kind == Ending::Kind::exited || is_alarming(evidence.earlier))
        return nullptr;
    const Thread& main = run[*process.main_thread];
    return main.wait && is_exiting(run[stack_now(main)]) ? exception_of(run, main) : nullptr;
}

}  // namespace

Findings find_blocked_exit(const Evidence& evidence) {
    if (has_nothing_to_explain(evidence)) return {};
    const Run& run = evidence.run;
    const MainLine& line = evidence.line;
    for (const auto& [exiter, id] : waits_at_exit(run, line)) {
        const std::optional<Severity> severity = judge(run, line, exiter, id);
        if (!severity) continue;
        Finding finding{"exit-blocked",
                        *severity,
                        fmt::format("The program has finished, but {} cannot exit: it waits for {}, which {} "
                                    "in {}, and which nothing tells to stop.",
                                    wording::thread(run, exiter), wording::thread(run, id),
                                    doing(run, run[id]), wording::place(run[stack_now(run[id])])),
                        "Tell it to stop, with an event or a sentinel, on every path out of the program; or "
                        "make it a daemon.",
                        {},
                        {}};
        finding.blame(party(run, id, doing(run, run[id]), stack_now(run[id])));
        if (run[id].creator) finding.blame(creating_party(run, id, "started it here"));
        if (const Exception* exception = exception_of(run, run[exiter])) {
            finding.summary += fmt::format(" The program ended with an uncaught {} in {}.", exception->type,
                                           wording::place(run[exception->stack]));
            finding.blame(
                party(run, exception->tid, "raised " + exception->type + " here", exception->stack));
        }
        add_victims(run, line, exiter, finding);
        return {finding};
    }
    return {};
}

// What the exit waits for may yet end, but the program has failed.
Findings find_failure_that_lingers(const Evidence& evidence) {
    const Run& run = evidence.run;
    const Process& process = run[run.root()];
    const Time last_seen = std::max(process.ending.time, run.watch.seen.value_or(Time::min()));
    const Exception* exception = exception_before_unfinished_exit(evidence);
    if (exception == nullptr || is_request_to_stop(run, *exception) ||
        last_seen - exception->time < stall_threshold(process))
        return {};
    const ThreadId main = *process.main_thread;
    Finding finding = promote(evidence, *exception);
    finding.add_sentence(fmt::format("It did not exit then: it {}.", wording::wait(run, run[main])));
    finding.advice +=
        " Stop the threads and workers in a `finally`, or make them daemons, so that a failed job ends.";
    for (const auto& [exiter, id] : waits_at_exit(run, evidence.line)) {
        if (exiter == main) finding.add_victim(waiting_party(run, id));
    }
    return {finding};
}

// No one thread outlasts a stall, so no snapshot shows this.
Findings find_endless_timers(const Evidence& evidence) {
    const Run& run = evidence.run;
    const Process& process = run[run.root()];
    const Exception* exception = exception_before_unfinished_exit(evidence);
    if (exception == nullptr) return {};
    for (const ThreadId id : evidence.line.crews().of(run.root())) {
        if (run[id].created - exception->time < stall_threshold(process) ||
            !is_heir_of_its_like(run, id, exception->time))
            continue;
        Finding finding{
            "exit-blocked",
            Severity::warning,
            fmt::format("The program ended with an uncaught {} in {}, but cannot exit: each thread that is "
                        "started in {} starts another.",
                        exception->type, wording::place(run[exception->stack]),
                        wording::place(run[run[id].creation_stack])),
            "Make a timer that starts the next one a daemon, or cancel it on every path out of the program.",
            {},
            {}};
        finding.blame(creating_party(run, id, "started the next thread here"));
        finding.blame(party(run, exception->tid, "raised " + exception->type + " here", exception->stack));
        return {finding};
    }
    return {};
}

}  // namespace gputrace
