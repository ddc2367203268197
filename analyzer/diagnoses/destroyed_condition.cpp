// glibc's pthread_cond_destroy waits until nobody waits on the condition variable. A static one is destroyed
// at exit, whatever detached threads are doing.
#include <fmt/format.h>
#include <pthread.h>

#include "analyzer/diagnoses/hangs.h"
#include "analyzer/model/stack_kinds.h"
#include "analyzer/model/wording.h"

namespace gputrace {
namespace {

// The destroyer's wait is no recorded call, and its futex lies inside the condition variable.
bool is_held_up_by(const Thread& destroyer, const Thread& waiter) {
    return waiter.wait && waiter.wait->kind == WaitKind::condition && waiter.sighting &&
           waiter.sighting->is_lasting && !waiter.wait->is_timed &&
           destroyer.sighting->address - waiter.wait->object < sizeof(pthread_cond_t);
}

}  // namespace

Findings find_destroyed_condition(const Evidence& evidence) {
    if (has_nothing_to_explain(evidence)) return {};
    const Run& run = evidence.run;
    const MainLine& line = evidence.line;
    for (const ThreadId id : line.threads()) {
        const Stack& stack = run[run[id].sighting->stack];
        if (!line.waits_without_holder(id) || run[id].wait->kind != WaitKind::call ||
            !has_function(stack, {"pthread_cond_destroy"}))
            continue;
        std::vector<ThreadId> waiters = line.crews().of(run[id].process);
        std::erase_if(waiters, [&](ThreadId other) { return !is_held_up_by(run[id], run[other]); });
        if (waiters.empty() || line.has_helper(id, waiters)) continue;
        const bool is_at_exit = is_exiting(stack);
        Finding finding{
            is_at_exit ? "exit-blocked" : "deadlock",
            Severity::error,
            fmt::format(
                "{} {} a condition variable in {}, and that waits for its waiters to leave. But {} in {} "
                "still waits on it.",
                wording::capitalized(wording::thread(run, id)),
                is_at_exit ? "cannot exit: it destroys" : "is deadlocked: it destroys",
                is_at_exit && !has_own_frames(stack) ? "the exit's clean-up" : wording::place(stack),
                wording::thread(run, waiters[0]), wording::place(run[stack_now(run[waiters[0]])])),
            "Wake and join the threads that wait on it first. One that detached threads use must never be "
            "destroyed: make it with `new`.",
            {},
            {}};
        for (const ThreadId waiter : waiters) finding.blame(waiting_party(run, waiter));
        finding.blame(party(run, id, "destroys it here", run[id].sighting->stack));
        if (run[waiters[0]].creator)
            finding.blame(creating_party(run, waiters[0], "started the waiter here"));
        for (const ThreadId victim : line.behind(id)) finding.add_victim(waiting_party(run, victim));
        return {finding};
    }
    return {};
}

}  // namespace gputrace
