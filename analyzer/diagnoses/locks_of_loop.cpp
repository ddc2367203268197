#include "analyzer/diagnoses/locks_of_loop.h"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "analyzer/diagnoses/abandoned_lock.h"
#include "analyzer/diagnoses/hangs.h"
#include "analyzer/model/build_sightings.h"
#include "analyzer/model/wording.h"

namespace gputrace {
namespace {

struct LockedOut {
    ThreadId thread;
    const Hold* hold;
};

std::vector<const Hold*> wanted_holds(const Evidence& evidence, ThreadId looper) {
    const Thread& thread = evidence.run[looper];
    std::vector<const Hold*> holds = evidence.waits.holds_against(looper);
    if (!holds.empty()) return holds;
    for (const Hold& hold : evidence.run.holds) {
        if (hold.process == thread.process && hold.lock.address == thread.sighting->retried_lock)
            holds.push_back(&hold);
    }
    return holds;
}

// Whether the waiter has come to the very line at which the looper took the lock on its way to the loop.
bool awaits_its_turn(const Stack& waiting, const Stack& taking, const Stack& looping) {
    const auto is_in_loop_s_stack = [&](const Frame& frame) {
        return !frame.is_in_library() &&
               std::ranges::count(looping.frames, frame.function, &Frame::function) != 0;
    };
    const auto line = std::ranges::find_if(taking.frames, is_in_loop_s_stack);
    return line != taking.frames.end() && std::ranges::any_of(waiting.frames, [&](const Frame& frame) {
               return frame.shares_function_with(*line) && frame.line == line->line;
           });
}

// One of the looper's that another keeps trying too, and which it does not let go between its own tries.
const Hold* hold_retried_in_vain(const Evidence& evidence, ThreadId other, ThreadId looper) {
    const Sighting& seen = *evidence.run[other].sighting;
    if (other == looper || seen.retries.empty()) return nullptr;
    for (const Hold* hold : wanted_holds(evidence, other)) {
        if (hold->holder == looper &&
            hold->since < *evidence.run.watch.seen - stall_threshold(evidence.run[hold->process]))
            return hold;
    }
    return nullptr;
}

std::vector<LockedOut> locked_out_by(const Evidence& evidence, ThreadId looper) {
    const Run& run = evidence.run;
    std::vector<LockedOut> found;
    for (size_t i = 0; i < run.threads.size(); ++i) {
        const Thread& thread = run.threads[i];
        if (!is_seen_stuck(thread)) continue;
        if (const Hold* hold = hold_retried_in_vain(evidence, ThreadId(i), looper))
            found.push_back({ThreadId(i), hold});
        for (const WaitGraph::Edge& edge : evidence.waits.edges(ThreadId(i))) {
            if (edge.to == looper && edge.hold != nullptr && thread.wait->kind == WaitKind::lock &&
                edge.hold->lock.kind != LockKind::gil &&
                !awaits_its_turn(run[stack_now(thread)], run[edge.hold->lock.stack],
                                 run[run[looper].sighting->stack]))
                found.push_back({ThreadId(i), edge.hold});
        }
    }
    return found;
}

void blame_both(const Run& run, ThreadId looper, const LockedOut& out, Finding& finding) {
    finding.blame(waiting_party(run, out.thread));
    if (!is_taken_on_the_way(run[out.hold->lock.stack], run[run[looper].sighting->stack])) {
        finding.blame(holding_party(run, *out.hold,
                                    fmt::format("took {} here", wording::lock_in_mode(run, out.hold->lock))));
    }
}

// Another thread may post a semaphore, and a robust mutex is handed on.
bool has_lost_its_holder(const Hold& hold) {
    return hold.state != HolderState::running && !may_be_signal(hold.lock.kind) &&
           !hold.lock.has(format::kRobust) && !hold.lock.has(format::kUnconfirmed);
}

void blame_lost_holder(const Run& run, ThreadId looper, const Hold& hold, Finding& finding) {
    const Sighting& seen = *run[looper].sighting;
    const std::string trying = fmt::format("{} in {} keeps trying {}", wording::thread(run, looper),
                                           wording::place(run[seen.stack]), wording::lock(run, hold.lock));
    const std::vector<Party> earlier = std::exchange(finding.culprits, {});
    describe_lost_holder(run, hold, wording::capitalized(trying), finding);
    for (const Party& other : earlier) add_victim_unless_blamed(other, finding);
    if (seen.loop_only_waits) finding.severity = Severity::error;
}

}  // namespace

bool can_never_get_its_lock(const Evidence& evidence, ThreadId looper) {
    return evidence.run[looper].sighting->loop_only_waits &&
           std::ranges::any_of(wanted_holds(evidence, looper),
                               [](const Hold* hold) { return has_lost_its_holder(*hold); });
}

void add_locks_of_loop(const Evidence& evidence, ThreadId looper, Finding& finding) {
    const Run& run = evidence.run;
    const std::vector<LockedOut> locked_out = locked_out_by(evidence, looper);
    for (const Hold* wanted : wanted_holds(evidence, looper)) {
        if (has_lost_its_holder(*wanted)) return blame_lost_holder(run, looper, *wanted, finding);
        const auto holder = std::ranges::find(locked_out, wanted->holder, &LockedOut::thread);
        if (holder == locked_out.end()) {
            finding.blame(holding_party(run, *wanted, "holds the lock that it keeps asking for, since here"));
            continue;
        }
        finding.kind = "deadlock";
        // Any other may have a deadline.
        const Sighting& other = *run[holder->thread].sighting;
        if (run[looper].sighting->loop_only_waits && (other.retries.empty() || other.loop_only_waits))
            finding.severity = Severity::error;
        finding.summary =
            fmt::format("Deadlock: {} in {} keeps trying {}, and holds {}. But {}, holding the other.",
                        wording::thread(run, looper), wording::place(run[run[looper].sighting->stack]),
                        wording::lock(run, wanted->lock), wording::lock(run, holder->hold->lock),
                        tell_wait(run, holder->thread));
        finding.advice =
            "Take the locks in one order. Or, when a try fails, release the others before trying again.";
        return blame_both(run, looper, *holder, finding);
    }
    // One who waits for the loop's end is its victim. Any other may be the one to end it.
    const std::vector<ThreadId> victims = evidence.line.behind(looper);
    const auto is_in_line = [&](const LockedOut& out) {
        return std::ranges::count(victims, out.thread) != 0;
    };
    const auto setter = std::ranges::find_if_not(locked_out, is_in_line);
    if (setter == locked_out.end() || !run[looper].sighting->retries.empty() || finding.culprits.size() > 1)
        return;
    finding.add_sentence(fmt::format("{}, which the looping thread holds.", tell_wait(run, setter->thread)));
    finding.advice =
        "If that thread is to end the loop, release the lock before it. Give the loop a timeout.";
    blame_both(run, looper, *setter, finding);
}

}  // namespace gputrace
