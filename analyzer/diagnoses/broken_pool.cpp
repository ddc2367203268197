// The thread that delivers the results of a multiprocessing.Pool has died, or waits for one of them.
#include <fmt/format.h>

#include <algorithm>

#include "analyzer/diagnoses/hangs.h"
#include "analyzer/model/pool_stacks.h"
#include "analyzer/model/wording.h"

namespace gputrace {
namespace {

// Nothing says which pool a wait is for, so it takes all of a process's to be broken.
std::vector<ThreadId> result_threads(const Run& run, const MainLine& line, ProcessId process) {
    std::vector<ThreadId> threads = line.crews().of(process);
    std::erase_if(threads, [&](ThreadId id) {
        const Stack& stack = run[stack_now(run[id])];
        return run[id].sighting && !stack.is_cut_short && !is_in_pool(stack, PoolPart::result_thread);
    });
    return threads;
}

std::optional<Finding> explain_dead_result_thread(const Run& run, ThreadId waiter) {
    const auto exception = std::ranges::find_if(run.exceptions, [&](const Exception& one) {
        return one.stack.process == run[waiter].process && one.time < *run.watch.seen &&
               is_in_pool(run[one.stack], PoolPart::result_thread);
    });
    if (exception == run.exceptions.end()) return std::nullopt;
    Finding finding{
        "signaller-gone",
        Severity::error,
        fmt::format("{}, but the pool's thread that delivers results died of {}",
                    wording::capitalized(tell_wait(run, waiter)), wording::exception(run, *exception)),
        is_in_pool(run[exception->stack], PoolPart::callback)
            ? "A pool's callbacks run in that thread, and must not raise. Catch the exception in the "
              "callback."
            : "A task returned or raised something that cannot be unpickled. An exception class must pass "
              "all of its constructor's arguments on to Exception, or define __reduce__.",
        {},
        {}};
    finding.blame(party(run, exception->tid, "raised it here", exception->stack));
    if (!has_own_frames(run[exception->stack])) finding.blame(waiting_party(run, waiter));
    return finding;
}

std::optional<Finding> explain_waiting_callback(const Run& run, const MainLine& line,
                                                const std::vector<ThreadId>& threads) {
    const auto awaits_itself = [&](ThreadId id) {
        const Stack& stack = run[stack_now(run[id])];
        return line.waits_without_holder(id) && !run[id].sighting->is_timed &&
               is_in_pool(stack, PoolPart::result_thread) && awaits_pool(stack);
    };
    if (!std::ranges::all_of(threads, awaits_itself)) return std::nullopt;
    Finding finding{
        "self-deadlock",
        Severity::error,
        fmt::format("Self-deadlock: {}, in a pool's callback. It is the thread that delivers the "
                    "pool's results.",
                    tell_wait(run, threads[0])),
        "Do not wait for a pool in its own callback. Submit with apply_async, or hand the result to "
        "another thread.",
        {},
        {}};
    for (const ThreadId id : threads) finding.blame(waiting_party(run, id));
    return finding;
}

}  // namespace

Findings find_broken_pool(const Evidence& evidence) {
    if (has_nothing_to_explain(evidence)) return {};
    const Run& run = evidence.run;
    const MainLine& line = evidence.line;
    for (const ThreadId waiter : line.threads()) {
        if (!run[waiter].wait || !run[waiter].sighting->is_lasting ||
            !awaits_pool(run[stack_now(run[waiter])]))
            continue;
        const std::vector<ThreadId> threads = result_threads(run, line, run[waiter].process);
        std::optional<Finding> finding = threads.empty() ? explain_dead_result_thread(run, waiter)
                                                         : explain_waiting_callback(run, line, threads);
        if (!finding) continue;
        add_victims(run, line, waiter, *finding);
        return {*finding};
    }
    return {};
}

}  // namespace gputrace
