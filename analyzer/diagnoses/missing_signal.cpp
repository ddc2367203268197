// A wait with no holder, on a condition, queue or event: who used to signal it, and what became of them.
#include <fmt/format.h>

#include <algorithm>
#include <span>

#include "analyzer/diagnoses/hangs.h"
#include "analyzer/diagnoses/thread_deaths.h"
#include "analyzer/model/meant_signals.h"
#include "analyzer/model/places.h"
#include "analyzer/model/pool_stacks.h"
#include "analyzer/model/stack_kinds.h"
#include "analyzer/model/wording.h"

namespace gputrace {
namespace {

using format::SignalKind;

struct Case {
    const Run& run;
    const MainLine& line;
    ThreadId waiter;
    std::vector<const Signal*> signals;  // newest first

    std::string opening() const { return wording::capitalized(tell_wait(run, waiter)); }
    Party signalling_party(const Signal& signal, std::string role) const {
        return party(run, signal.thread, std::move(role), signal.stack);
    }

    std::vector<ThreadId> signallers() const {
        std::vector<ThreadId> threads;
        threads.reserve(signals.size());
        for (const Signal* signal : signals) threads.push_back(signal->thread);
        return threads;
    }

    // A wait at a threading.Condition that no predicate guards, and whose last other user notifies it.
    bool is_bare_python_wait() const {
        const Stack& stack = run[stack_now(run[waiter])];
        return wording::python_primitive(stack) == "threading.Condition.wait" && !signals.empty() &&
               is_right_in_a_with_block(stack) && has_a_line_that_signals(run[signals[0]->stack], stack);
    }

    // When it took the mutex under which it then waited. In Python, when it let go of that.
    const Signal* check() const {
        const bool is_native = run[waiter].wait->kind == WaitKind::condition;
        if (run[waiter].wait->is_timed || (!is_native && !is_bare_python_wait())) return nullptr;
        const uint64_t object = is_native ? run[waiter].wait->object : signals[0]->object;
        const auto found = std::ranges::find_if(run.watch.signals, [&](const Signal& signal) {
            return signal.kind == (is_native ? SignalKind::checked : SignalKind::released) &&
                   signal.thread == waiter && signal.object == object;
        });
        return found != run.watch.signals.end() ? &*found : nullptr;
    }
};

std::optional<Finding> explain_lost_wakeup(const Case& c) {
    const Signal* check = c.check();
    if (check == nullptr || c.signals.empty() || c.line.has_helper(c.waiter, c.signallers()))
        return std::nullopt;
    const Signal& last = *c.signals[0];
    const Thread& signaller = c.run[last.thread];
    const std::vector<ThreadId> chain = c.line.behind(c.waiter);
    const bool is_done = signaller.ended || std::ranges::count(chain, last.thread) != 0;
    const bool is_race = last.time > check->time && check->kind == SignalKind::checked;
    // With a predicate, it would not have waited at all; and one who has waited before is merely idle.
    const bool is_too_early = check->count == 1 && last.count == 1 && c.line.is_standstill(c.waiter);
    if (last.time > c.run[c.waiter].wait->since || !is_done || (!is_race && !is_too_early))
        return std::nullopt;
    Finding finding{
        "lost-wakeup",
        Severity::error,
        fmt::format("Lost wake-up: {} in {} waits on a condition variable that {} signalled in {} {}, and "
                    "never since.",
                    wording::thread(c.run, c.waiter), wording::place(c.run[stack_now(c.run[c.waiter])]),
                    wording::thread(c.run, last.thread), wording::place(c.run[last.stack]),
                    is_race ? "without the mutex, after the waiter's check and before its wait began"
                            : "before the wait began"),
        "Change the state that the waiter checks while holding its mutex, and have it wait in a loop on that "
        "state.",
        {},
        {}};
    finding.may_be_idleness = !is_race;
    finding.blame(c.signalling_party(last, "signalled here, when nobody was waiting yet"));
    if (!is_race) finding.blame(waiting_party(c.run, c.waiter));
    return finding;
}

// Each of a batch of threads does one item, signals and ends.
bool is_of_one_batch(const Case& c, ThreadId dead, const Exception& exception, const Signal& signal) {
    const Thread& other = c.run[signal.thread];
    const std::string task = task_in(c.run[exception.stack]);
    return other.ended && other.creator == c.run[dead].creator &&
           other.created < exception.time + std::chrono::seconds(10) && !task.empty() &&
           task == task_in(c.run[signal.stack]) && !c.line.may_get_a_successor(dead, c.waiter);
}

// What ties a dead thread to the wait, best first.
enum class Tie { has_signalled, timing, none };

// A producer that died before its first item has never signalled. Nor has a thread that had another job.
bool could_have_signalled(const Case& c, ThreadId dead, const Exception& exception, Tie tie) {
    using namespace std::chrono_literals;
    const Thread& thread = c.run[dead];
    const Thread& waiter = c.run[c.waiter];
    if (thread.process != waiter.process) return false;
    if (const auto leaked = leaked_places(c.run, c.line, c.waiter); !leaked.empty())
        return std::ranges::count(leaked, dead, &Places::thread) != 0;
    const bool is_of_batch = !c.signals.empty() && is_of_one_batch(c, dead, exception, *c.signals[0]);
    // Queue.join waits for consumers, whose last use of the queue was to take from it.
    if (c.line.awaits_a_stop_event(c.waiter) || c.line.has_turned_to_idling(c.waiter, exception.time) ||
        (!c.signals.empty() && thread.ended <= c.signals[0]->time && !is_of_batch))
        return false;
    const bool is_recent = !waiter.sighting->began_long_after(exception.time);
    // At exit, any thread that nobody stops waits like this.
    const auto exits = [&](ThreadId id) { return is_exiting(c.run[stack_now(c.run[id])]); };
    if (std::ranges::any_of(c.line.behind(c.waiter), exits))
        return is_recent && std::chrono::abs(thread.created - waiter.created) < 1s;
    // A pool's idle thread has waited through whatever happened since its last task.
    const Stack& waiting = c.run[stack_now(waiter)];
    if (is_recent) return tie == Tie::none || !serves_a_pool(waiting) || has_own_frames(waiting);
    const bool may_be_idle = c.run[waiter.process].handles_a_stop_signal &&
                             signals_meant_for(c.run, c.waiter).empty() &&
                             !has_a_line_that_signals(c.run[exception.stack], waiting);
    return (is_of_batch || (tie == Tie::none && !may_be_idle)) && c.line.is_standstill(c.waiter) &&
           waiter.created < exception.time + 10s;
}

std::vector<ThreadDeath> deaths_behind(const Case& c, const std::vector<ThreadDeath>& all, Tie tie) {
    const bool has_signalled = tie == Tie::has_signalled;
    const std::vector<ThreadId> signallers = c.signallers();
    std::vector<ThreadDeath> deaths;
    for (const ThreadDeath& death : all) {
        const ThreadId dead = death.thread;
        const Exception& exception = *death.exception;
        const auto is_repeat = [&](const ThreadDeath& later) {
            return later.exception->stack.process == exception.stack.process &&
                   later.exception->stack.id == exception.stack.id;
        };
        if ((std::ranges::count(signallers, dead) != 0) != has_signalled ||
            std::ranges::any_of(deaths, is_repeat))
            continue;
        const auto replaces_it = [&](const Signal* signal) {
            return c.run[signal->thread].created > exception.time && !c.run[signal->thread].ended;
        };
        const auto kin = has_signalled ? MainLine::Kin::have_failed : MainLine::Kin::may_be_fine;
        if ((has_signalled ? std::ranges::none_of(c.signals, replaces_it)
                           : could_have_signalled(c, dead, exception, tie)) &&
            !c.line.has_helper(c.waiter, {dead}, kin))
            deaths.push_back(death);
    }
    return deaths;
}

template <Tie Weakest>
std::optional<Finding> explain_death(const Case& c) {
    const std::vector<ThreadDeath> all = thread_deaths(c.run, *c.run.watch.seen);
    std::vector<ThreadDeath> deaths = deaths_behind(c, all, Tie::has_signalled);
    const bool has_signalled = !deaths.empty();
    if (!has_signalled) deaths = deaths_behind(c, all, Weakest);
    if (deaths.empty()) return std::nullopt;
    if (!has_signalled) deaths = deaths_behind(c, all, Tie::none);
    Finding finding = explain_thread_death(c.run, deaths[0], c.opening(),
                                           has_signalled ? ", which used to signal it," : "");
    for (const Places* places : kept_places(c.run, c.line, c.waiter)) {
        if (places->thread == deaths[0].thread) finding.blame(keeping_party(c.run, *places));
    }
    if (has_signalled) return finding;
    if (!c.signals.empty() && c.run[c.signals[0]->thread].ended &&
        !is_of_one_batch(c, deaths[0].thread, *deaths[0].exception, *c.signals[0]))
        finding.blame(c.signalling_party(*c.signals[0], "last signalled here, and then ended"));
    if (deaths.size() == 1) return finding;
    finding.add_sentence("Other threads had died before, and nothing says which of them was to signal it.");
    for (const auto& [other, earlier] : std::span(deaths).subspan(1))
        finding.blame(party(c.run, other, "raised " + earlier->type + " here", earlier->stack));
    return finding;
}

// A service says that it is idle, until a thread that polls gives it work.
bool may_be_an_idle_service(const Case& c) {
    const Thread& waiter = c.run[c.waiter];
    const auto polls = [&](ThreadId id) {
        return id != c.waiter && c.run[id].sighting && c.run[id].sighting->awaited == Awaited::time &&
               !c.run[id].sighting->loop_only_ticks;
    };
    return (waiter.sighting->waits_aloud || waiter.sighting->repeats_its_wait) &&
           std::ranges::any_of(c.line.crews().of(waiter.process), polls);
}

// An executor tells `wait` and `as_completed` of a cancellation only when a worker comes to that future.
Finding explain_dropped_futures(const Case& c) {
    Finding finding{
        "signaller-gone",
        Severity::error,
        fmt::format("{}, but the executor's threads have all ended, and nothing will complete the "
                    "futures that are left.",
                    c.opening()),
        "Stop waiting after shutdown(cancel_futures=True): wait and as_completed never learn of "
        "the futures that it cancels.",
        {},
        {}};
    finding.blame(waiting_party(c.run, c.waiter));
    return finding;
}

std::optional<Finding> explain_departure(const Case& c) {
    const auto has_ended = [&](const Signal* signal) {
        const Thread& thread = c.run[signal->thread];
        return !thread.sighting && (thread.ended || c.run[thread.process].ending.is_over());
    };
    const bool is_timed = c.run[c.waiter].wait->is_timed;
    if (c.signals.empty() || (is_timed && !waits_again_in_vain(c.run, c.waiter, c.signals[0]->time)) ||
        !std::ranges::all_of(c.signals, has_ended) || !c.line.is_standstill(c.waiter) ||
        may_be_an_idle_service(c) || !leaked_places(c.run, c.line, c.waiter).empty())
        return std::nullopt;
    const Signal& last = *c.signals[0];
    const Stack& waiting = c.run[stack_now(c.run[c.waiter])];
    if (!is_timed && awaits_several_futures(waiting) && serves_a_pool(c.run[last.stack]) &&
        !has_own_frames(c.run[last.stack]) && has_file_that_mentions(waiting, {"cancel_futures"}))
        return explain_dropped_futures(c);
    const bool is_barrier = c.run[c.waiter].wait->kind == WaitKind::barrier;
    Finding finding{
        "signaller-gone",
        is_timed ? Severity::warning : Severity::error,
        fmt::format(
            fmt::runtime(is_barrier
                             ? "{}, but {}, which used to come to it in {}, has ended."
                             : "{}, but everyone who used to signal it has ended. The last was {}, in {}."),
            c.opening(), wording::thread(c.run, last.thread), wording::place(c.run[last.stack])),
        is_barrier
            ? kUnevenMembersAdvice
            : "Have that thread say that it is done, with a sentinel or a flag, on every path out of it.",
        {},
        {}};
    finding.may_be_idleness = !is_barrier;
    for (const Signal* signal : c.signals)
        finding.blame(c.signalling_party(*signal, is_barrier ? "last came to the barrier here, and then ended"
                                                             : "last signalled here, and then ended"));
    return finding;
}

Findings explain_first(const Run& run, const MainLine& line, const std::vector<ThreadId>& waiters,
                       std::optional<Finding> (*explain)(const Case&)) {
    for (const ThreadId waiter : waiters) {
        if (!line.waits_without_holder(waiter)) continue;
        std::optional<Finding> finding = explain({run, line, waiter, line.signals_to(waiter)});
        if (!finding) continue;
        add_victims(run, line, waiter, *finding);
        return {*finding};
    }
    return {};
}

}  // namespace

Findings find_dead_signaller(const Evidence& evidence) {
    if (has_nothing_to_explain(evidence)) return {};
    const MainLine& line = evidence.line;
    return explain_first(evidence.run, line, with_every_rank(evidence.run, line.threads()),
                         explain_death<Tie::timing>);
}

Findings find_long_dead_signaller(const Evidence& evidence) {
    if (has_nothing_to_explain(evidence)) return {};
    const MainLine& line = evidence.line;
    return explain_first(evidence.run, line, with_every_rank(evidence.run, line.threads()),
                         explain_death<Tie::none>);
}

Findings find_missing_signal(const Evidence& evidence) {
    if (has_nothing_to_explain(evidence)) return {};
    const Run& run = evidence.run;
    const MainLine& line = evidence.line;
    Findings findings = explain_first(run, line, line.threads(), explain_lost_wakeup);
    if (findings.empty()) findings = explain_first(run, line, line.threads(), explain_departure);
    return findings;
}

}  // namespace gputrace
