// The thread that delivers the results of a multiprocessing.Pool has died, or waits for one of them. Or
// a pool's thread waits for the import during which the pool is used.
#include <fmt/format.h>

#include <algorithm>

#include "analyzer/diagnoses/hangs.h"
#include "analyzer/model/hidden_locks.h"
#include "analyzer/model/pool_stacks.h"
#include "analyzer/model/stack_kinds.h"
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

// Pickling a function imports its module.
std::optional<Finding> explain_import(const Evidence& evidence, ThreadId waiter) {
    const Run& run = evidence.run;
    if (!evidence.line.waits_without_holder(waiter) || run[waiter].wait->is_timed ||
        evidence.line.has_helper(waiter))
        return std::nullopt;
    for (const ThreadId id : evidence.line.crews().of(run[waiter].process)) {
        const std::vector<WaitGraph::Edge>& edges = evidence.waits.edges(id);
        if (!waits_for_import_lock(run, run[id]) || !is_seen_stuck(run[id]) || edges.size() != 1 ||
            edges[0].to != waiter || !serves_a_pool(run[stack_now(run[id])]))
            continue;
        Finding finding{"deadlock",
                        Severity::error,
                        fmt::format("Deadlock: {} while its module is being imported, and the pool's {} "
                                    "waits for that import to end.",
                                    tell_wait(run, waiter), wording::thread(run, id)),
                        "Do not use a pool while a module is being imported: to pickle a function, it "
                        "imports that function's module. "
                        "Move the work into a function that is called afterwards.",
                        {},
                        {}};
        finding.blame(waiting_party(run, waiter));
        finding.blame(waiting_party(run, id));
        return finding;
    }
    return std::nullopt;
}

std::optional<Finding> explain(const Evidence& evidence, ThreadId waiter) {
    const Run& run = evidence.run;
    const Stack& stack = run[stack_now(run[waiter])];
    if (!awaits_pool(stack) && !awaits_future(stack)) return std::nullopt;
    if (std::optional<Finding> finding = explain_import(evidence, waiter); finding || !awaits_pool(stack))
        return finding;
    const std::vector<ThreadId> threads = result_threads(run, evidence.line, run[waiter].process);
    return threads.empty() ? explain_dead_result_thread(run, waiter)
                           : explain_waiting_callback(run, evidence.line, threads);
}

}  // namespace

Findings find_broken_pool(const Evidence& evidence) {
    if (has_nothing_to_explain(evidence)) return {};
    const Run& run = evidence.run;
    const MainLine& line = evidence.line;
    for (const ThreadId waiter : line.threads()) {
        if (!run[waiter].wait || !run[waiter].sighting->is_lasting) continue;
        std::optional<Finding> finding = explain(evidence, waiter);
        if (!finding) continue;
        add_victims(run, line, waiter, *finding);
        return {*finding};
    }
    return {};
}

}  // namespace gputrace
