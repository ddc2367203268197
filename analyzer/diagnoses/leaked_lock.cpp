// A wait for a lock whose holder lives on, but has returned from the function that should have released it.
#include <fmt/format.h>

#include <algorithm>
#include <functional>

#include "analyzer/diagnoses/hangs.h"
#include "analyzer/model/hand_over.h"
#include "analyzer/model/lock_source.h"
#include "analyzer/model/stack_kinds.h"
#include "analyzer/model/wording.h"

namespace gputrace {
namespace {

bool has_long_waited_for_a_lock(const Thread& thread) {
    return thread.sighting && thread.sighting->is_lasting && thread.sighting->activity == Activity::blocked &&
           thread.wait && thread.wait->kind == WaitKind::lock && thread.wait->lock.kind != LockKind::gil;
}

// The stack of a thread at work is read while it changes, and can lack its outer frames. And a compiler mixes
// the instructions of an inlined function with its caller's.
bool can_be_compared(const Stack& taking, const Stack& at_work) {
    const auto outermost_python = [](const Stack& stack) {
        const auto frame =
            std::find_if(stack.frames.rbegin(), stack.frames.rend(), std::mem_fn(&Frame::is_python));
        return frame != stack.frames.rend() ? frame->function : "";
    };
    return !taking.call_site()->is_inlined && outermost_python(taking) == outermost_python(at_work);
}

// A helper may take a lock for its caller, so returning with one is not enough.
bool is_leaked(const Run& run, const MainLine& line, ThreadId waiter, const Hold& hold) {
    const Thread& holder = run[*hold.holder];
    if (!holder.sighting || hold.since > std::max(run[waiter].wait->since, run[waiter].sighting->since) ||
        !has_returned(run[hold.lock.stack], run[stack_now(holder)]))
        return false;
    const bool is_handed_over = std::ranges::any_of(run.threads, [&](const Thread& thread) {
        return &thread != &run[waiter] && !thread.ended && was_started_under(run, thread, hold);
    });
    const bool is_proved = hold.is_meant_to_be_released && !is_handed_over;
    if (const Stack& now = run[stack_now(holder)]; is_busy(holder))
        return is_proved && can_be_compared(run[hold.lock.stack], now) && !may_yet_release(now);
    if (is_proved) return true;
    const bool is_back_in_its_pool =
        !has_own_frames(run[stack_now(holder)]) && line.waits_without_holder(*hold.holder);
    return (is_back_in_its_pool || is_heartbeat(run, *hold.holder, run[waiter].wait->since)) &&
           line.is_standstill(waiter);
}

Finding explain(const Run& run, const MainLine& line, ThreadId waiter, const Hold& hold) {
    const Stack& now = run[stack_now(run[*hold.holder])];
    Finding finding{
        "lock-leaked",
        is_busy(run[*hold.holder]) ? Severity::warning : Severity::error,
        fmt::format(
            "{}, which {} took in {} and did not release. That function has returned, and the thread {}.",
            wording::capitalized(tell_wait(run, waiter)), wording::holder(run, hold),
            wording::place(run[hold.lock.stack]),
            has_own_frames(now) ? "has gone on to " + wording::place(now) : "is idle"),
        kLeakedLockAdvice,
        {},
        {}};
    finding.blame(holding_party(
        run, hold, fmt::format("took {} here, and returned with it", wording::lock_in_mode(run, hold.lock))));
    add_victims(run, line, waiter, finding);
    return finding;
}

}  // namespace

Findings find_leaked_lock(const Evidence& evidence) {
    if (has_nothing_to_explain(evidence)) return {};
    const Run& run = evidence.run;
    const MainLine& line = evidence.line;
    for (size_t i = 0; i < run.threads.size(); ++i) {
        const auto waiter = ThreadId(i);
        if (!has_long_waited_for_a_lock(run[waiter])) continue;
        for (const WaitGraph::Edge& edge : evidence.waits.edges(waiter)) {
            if (edge.hold != nullptr && is_leaked(run, line, waiter, *edge.hold))
                return {explain(run, line, waiter, *edge.hold)};
        }
    }
    return {};
}

}  // namespace gputrace
