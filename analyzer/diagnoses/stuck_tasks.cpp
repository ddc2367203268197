// An asyncio event loop has no timer and no descriptor, so only its tasks could wake each other, and all of
// them wait.
#include <fmt/format.h>

#include <algorithm>

#include "analyzer/diagnoses/hangs.h"
#include "analyzer/diagnoses/thread_deaths.h"
#include "analyzer/model/pool_stacks.h"
#include "analyzer/model/stack_kinds.h"
#include "analyzer/model/stop_signals.h"
#include "analyzer/model/tasks.h"
#include "analyzer/model/wording.h"
#include "analyzer/symbols/source_code.h"

namespace gputrace {
namespace {

// What a task has handed to an executor may be a library's function, which has none of the program's frames.
// And a thread that polls may find something.
bool may_call_back(const Run& run, const MainLine& line, ThreadId id, Time since) {
    const std::optional<Sighting>& seen = run[id].sighting;
    if (!seen || line.waits_for_good(id)) return false;
    const Stack& stack = run[seen->stack];
    return is_in_executor_task(stack) || is_in_python_function(stack, "_do_waitpid") ||
           (seen->is_timed && has_own_frames(stack) && !seen->loop_only_sleeps &&
            !is_heartbeat(run, id, since));
}

bool may_be_woken(const Run& run, const MainLine& line, ThreadId waiter, ThreadId loop) {
    const auto is_timed = [&](ThreadId id) { return run[id].wait->is_timed; };
    const auto calls_back = [&](ThreadId id) {
        return may_call_back(run, line, id, run[loop].sighting->since);
    };
    return !line.is_standstill(waiter) || may_be_woken_by_a_handler(run[run[loop].process]) ||
           std::ranges::any_of(line.behind(waiter), is_timed) ||
           std::ranges::any_of(line.crews().of(run[loop].process), calls_back);
}

const std::initializer_list<std::string_view> kHandOvers = {"call_soon_threadsafe",
                                                            "run_coroutine_threadsafe"};

bool has_file_that_hands_over(const Stack& stack) { return has_file_that_mentions(stack, kHandOvers); }

bool has_function_that_hands_over(const Stack& stack) {
    return std::ranges::any_of(stack.frames, [](const Frame& frame) {
        return !frame.is_in_library() &&
               symbols::is_defined_with(frame.function, symbols::lines_if_source(frame.file), kHandOvers);
    });
}

// Nothing records which thread feeds a loop, but the source shows the only way to. That may be in a callback
// that the thread was given, or in the package whose queue the task waits at.
std::optional<Finding> explain_by_dead_feeder(const Run& run, const MainLine& line, ThreadId loop,
                                              const AsyncTask& task) {
    const bool has_living_feeder = std::ranges::any_of(line.crews().of(run[loop].process), [&](ThreadId id) {
        return id != loop && has_function_that_hands_over(run[stack_now(run[id])]);
    });
    return explain_by_dead_thread(run, loop, tell_task(task), [&](const Run&, const ThreadDeath& death) {
        const Stack& stack = run[death.exception->stack];
        return has_living_feeder ? has_function_that_hands_over(stack)
                                 : has_file_that_hands_over(stack) || has_file_that_hands_over(task.stack);
    });
}

Finding explain_failure(const Run& run, ThreadId loop, const AsyncTask& waiter, const AsyncTask& failed) {
    Finding finding{
        "signaller-gone",
        Severity::error,
        fmt::format("The event loop of {} has nothing left to run: {}. Another task, whose result "
                    "nobody has asked for, died of {}",
                    wording::thread(run, loop), tell_task(waiter),
                    wording::exception(failed.exception, failed.stack, failed.message)),
        "Fix the cause of the exception. Await each task together with those that depend on it, in an "
        "asyncio.TaskGroup or gather, so that its failure is passed on.",
        {},
        {}};
    finding.blame(task_party(run, loop, failed));
    return finding;
}

Finding explain_standstill(const Run& run, ThreadId loop, const std::vector<const AsyncTask*>& waiters) {
    Finding finding{
        "standstill",
        Severity::error,
        "",
        "Look for a task that ended or died without its sentinel or task_done, or for locks that are "
        "taken in opposite orders.",
        {},
        {}};
    finding.may_be_idleness = true;
    std::vector<std::string> waits;
    for (const AsyncTask* task : waiters) {
        const size_t before = finding.culprits.size();
        finding.blame(task_party(run, loop, *task));
        if (finding.culprits.size() != before) waits.push_back(tell_task(*task));
    }
    finding.summary =
        fmt::format("The event loop of {} has {} and no input, and every task waits for another: {}.",
                    wording::thread(run, loop),
                    run[loop].sighting->repeats_its_wait ? "no timer but a heartbeat's" : "no timer",
                    wording::listed(waits));
    return finding;
}

bool awaits_items(const AsyncTask& task) {
    const std::string primitive = primitive_of(task);
    return primitive.ends_with("Queue.get") || primitive.ends_with("Condition.wait");
}

std::optional<Finding> explain(const Run& run, const MainLine& line, ThreadId loop, bool is_awaited) {
    const std::vector<AsyncTask>& tasks = run[loop].sighting->tasks;
    std::vector<const AsyncTask*> waiters;
    const AsyncTask* failed = nullptr;
    const AsyncTask* at_future = nullptr;
    bool may_be_service = !is_awaited && std::ranges::none_of(tasks, &AsyncTask::is_first);
    for (const AsyncTask& task : tasks) {
        if (task.has_failed()) {
            failed = &task;
        } else if (const std::string primitive = primitive_of(task); !primitive.empty()) {
            waiters.push_back(&task);
            may_be_service = may_be_service || primitive == "asyncio.Event.wait";
        } else if (awaits_a_bare_future(task) && at_future == nullptr) {
            at_future = &task;
        }
    }
    // A task that dies releases its locks, so it is no reason for a wait at one.
    const auto starved = std::ranges::find_if(
        waiters, [](const AsyncTask* task) { return !primitive_of(*task).ends_with("acquire"); });
    std::optional<Finding> death;
    if (starved != waiters.end() && failed != nullptr) death = explain_failure(run, loop, **starved, *failed);
    const auto has_a_task = [&](ThreadId id) { return is_in_executor_task(run[stack_now(run[id])]); };
    // Then the waits of those threads get the verdict.
    if (!death && std::ranges::any_of(line.crews().of(run[loop].process), has_a_task)) return std::nullopt;
    if (!death && at_future != nullptr) {
        death = explain_by_dead_feeder(run, line, loop, *at_future);
        if (death) death->add_victim(task_party(run, loop, *at_future));
        return death;
    }
    if (waiters.empty() || (!death && may_be_service)) return std::nullopt;
    // If all wait for items, those may have come from a thread.
    if (!death && std::ranges::all_of(waiters, [](const AsyncTask* task) { return awaits_items(*task); }))
        death = explain_by_dead_feeder(run, line, loop, *waiters[0]);
    const bool is_for_the_dead = death.has_value();
    Finding finding = death ? std::move(*death) : explain_standstill(run, loop, waiters);
    for (const AsyncTask& task : tasks) {
        if (!task.has_failed() && (is_for_the_dead || awaits_other_tasks(task)))
            finding.add_victim(task_party(run, loop, task));
    }
    return finding;
}

}  // namespace

Findings find_stuck_tasks(const Evidence& evidence) {
    if (has_nothing_to_explain(evidence)) return {};
    const Run& run = evidence.run;
    const MainLine& line = evidence.line;
    for (const ThreadId id : line.threads()) {
        // It may have handed a coroutine to another thread's loop.
        const bool awaits_a_loop = line.waits_for_good(id) && awaits_future(run[stack_now(run[id])]);
        const std::vector<ThreadId>& crew = line.crews().of(run[id].process);
        for (const ThreadId loop : awaits_a_loop ? crew : std::vector{id}) {
            const std::optional<Sighting>& seen = run[loop].sighting;
            if (!seen || seen->awaited != Awaited::tasks || !seen->is_lasting ||
                may_be_woken(run, line, id, loop))
                continue;
            std::optional<Finding> finding = explain(run, line, loop, awaits_a_loop);
            if (!finding) continue;
            if (awaits_a_loop) finding->add_victim(waiting_party(run, id));
            for (const ThreadId waiter : line.behind(id)) finding->add_victim(waiting_party(run, waiter));
            return {*finding};
        }
    }
    return {};
}

}  // namespace gputrace
