// A task of an executor or a pool has raised, and its future keeps the exception. Nothing is printed, and
// whoever waits for what the task was to do waits for ever.
#include <fmt/format.h>

#include <algorithm>
#include <functional>

#include "analyzer/diagnoses/hangs.h"
#include "analyzer/model/places.h"
#include "analyzer/model/pool_stacks.h"
#include "analyzer/model/stack_kinds.h"
#include "analyzer/model/wording.h"

namespace gputrace {
namespace {

const Stack& stack_of(const Run& run, const Exception& kept) {
    return kept.relayed && run[kept.stack].frames.empty() ? kept.relayed->stack : run[kept.stack];
}

Party raising_party(const Run& run, const Exception& kept) {
    Party raiser = party(run, kept.tid, "raised it here", kept.stack);
    raiser.who = fmt::format("a task of process {}", raiser.pid);
    raiser.stack = stack_of(run, kept);
    return raiser;
}

std::string tell_failure(const Run& run, const Exception& kept) {
    const bool is_relayed = &stack_of(run, kept) != &run[kept.stack];
    return fmt::format("has raised an exception that nobody has asked its future for: {}",
                       wording::exception(kept.type, stack_of(run, kept),
                                          is_relayed ? kept.relayed->message : kept.message));
}

// By its function, since a pool's thread goes on to other tasks.
bool has_signalled(const Run& run, const MainLine& line, ThreadId waiter, const Exception& kept) {
    const std::vector<Frame>& frames = stack_of(run, kept).frames;
    const auto task = std::find_if_not(frames.rbegin(), frames.rend(), std::mem_fn(&Frame::is_in_library));
    return task != frames.rend() && std::ranges::any_of(line.signals_to(waiter), [&](const Signal* signal) {
               return std::ranges::any_of(run[signal->stack].frames, [&](const Frame& frame) {
                   return frame.function == task->function && frame.file == task->file;
               });
           });
}

bool has_pool_of_processes(const Run& run, const MainLine& line, ProcessId parent) {
    return std::ranges::any_of(line.crews().children_of(parent), [&](ThreadId child) {
        return is_in_pool(run[stack_now(run[child])], PoolPart::worker) ||
               has_function(run[stack_now(run[child])], {"_process_worker"});
    });
}

enum class Link { signalled, presumed };

// A task that has signalled is known to be awaited. If nobody has, so may one be that failed as the wait
// began or later; and any in a pool of processes, if the wait is for a message.
bool is_left_waiting(const Run& run, const MainLine& line, ThreadId waiter, const Exception& kept,
                     Link link) {
    constexpr std::chrono::seconds kShortly{10};
    const Thread& thread = run[waiter];
    if (thread.process != kept.stack.process || kept.time > *run.watch.seen || !thread.wait ||
        !is_seen_stuck(thread) || may_act(run, waiter) || !leaked_places(run, line, waiter).empty())
        return false;
    const Sighting& seen = *thread.sighting;
    const bool is_for_signal = line.waits_without_holder(waiter);
    if (link == Link::signalled)
        return is_for_signal && has_signalled(run, line, waiter, kept) && !line.has_helper(waiter);
    const bool is_idle_worker = serves_a_pool(run[seen.stack]) && !has_own_frames(run[seen.stack]);
    if (seen.is_timed || seen.activity != Activity::blocked || is_idle_worker || !line.is_standstill(waiter))
        return false;
    if (seen.awaited == Awaited::pipe_data && awaits_a_message(run, seen))
        return kept.relayed && has_pool_of_processes(run, line, thread.process);
    const bool may_be_another_s = !awaits_future(run[seen.stack]) &&
                                  (line.may_await_stop_signal(waiter) || !line.signals_to(waiter).empty());
    return is_for_signal && !may_be_another_s && seen.since - kept.time < kShortly;
}

// Latest first. An executor also fails futures of its own accord, as when a worker has died.
std::vector<const Exception*> failures_of_tasks(const Run& run) {
    std::vector<const Exception*> failures;
    for (const Exception& kept : run.kept_exceptions) {
        if (!stack_of(run, kept).frames.empty() && kept.type != "KeyboardInterrupt")
            failures.push_back(&kept);
    }
    std::ranges::stable_sort(failures, std::greater(), &Exception::time);
    return failures;
}

Findings find_linked(const Evidence& evidence, Link link) {
    const Run& run = evidence.run;
    const MainLine& line = evidence.line;
    for (const Exception* kept : failures_of_tasks(run)) {
        for (const ThreadId waiter : with_every_rank(run, line.threads())) {
            if (!is_left_waiting(run, line, waiter, *kept, link) ||
                std::ranges::any_of(line.behind(waiter), [&](ThreadId id) { return may_act(run, id); }))
                continue;
            Finding finding{"signaller-gone",
                            Severity::error,
                            fmt::format("{}, but a task {}", wording::capitalized(tell_wait(run, waiter)),
                                        tell_failure(run, *kept)),
                            "Fix the cause of the exception. Keep the future and call its result() or get(), "
                            "and have the task signal in a `finally`.",
                            {raising_party(run, *kept)},
                            {}};
            add_victims(run, line, waiter, finding);
            return {finding};
        }
    }
    return {};
}

}  // namespace

Findings find_awaited_failed_task(const Evidence& evidence) {
    if (has_nothing_to_explain(evidence)) return {};
    const Findings findings = find_linked(evidence, Link::signalled);
    return findings.empty() ? find_linked(evidence, Link::presumed) : findings;
}

Findings describe_failed_tasks(const Evidence& evidence) {
    const Run& run = evidence.run;
    Findings findings;
    for (const Exception* kept : failures_of_tasks(run)) {
        // A process that has died had no chance to ask.
        const Ending& ending = run[kept->stack.process].ending;
        if (blames(evidence.earlier, stack_of(run, *kept)) || has_failed(ending)) continue;
        add_or_merge(
            findings,
            {"task-failed",
             Severity::note,
             fmt::format("A task of process {} {}", run[kept->stack.process].pid, tell_failure(run, *kept)),
             "Its work was not done, and nothing was printed. Keep the future, and call its "
             "result() or get().",
             {raising_party(run, *kept)},
             {}});
    }
    return findings;
}

}  // namespace gputrace
