// An asyncio event loop has no timer and no descriptor, so only its tasks could wake each other, and all of
// them wait.
#include <fmt/format.h>

#include <algorithm>

#include "analyzer/diagnoses/hangs.h"
#include "analyzer/model/pool_stacks.h"
#include "analyzer/model/tasks.h"
#include "analyzer/model/wording.h"

namespace gputrace {
namespace {

// What a task has handed to an executor may be a library's function, which has none of the program's frames.
bool may_call_back(const Run& run, ThreadId id) {
    const std::optional<Sighting>& seen = run[id].sighting;
    return seen &&
           (is_in_executor_task(run[seen->stack]) || is_in_python_function(run[seen->stack], "_do_waitpid"));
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
    std::vector<std::string> waits;
    for (const AsyncTask* task : waiters) {
        const size_t before = finding.culprits.size();
        finding.blame(task_party(run, loop, *task));
        if (finding.culprits.size() != before) waits.push_back(tell_task(*task));
    }
    finding.summary =
        fmt::format("The event loop of {} has no timer and no input, and every task waits for another: {}.",
                    wording::thread(run, loop), wording::listed(waits));
    return finding;
}

std::optional<Finding> explain(const Run& run, ThreadId loop, bool is_awaited) {
    const std::vector<AsyncTask>& tasks = run[loop].sighting->tasks;
    std::vector<const AsyncTask*> waiters;
    const AsyncTask* failed = nullptr;
    bool may_be_service = !is_awaited && std::ranges::none_of(tasks, &AsyncTask::is_first);
    for (const AsyncTask& task : tasks) {
        if (task.has_failed()) {
            failed = &task;
        } else if (const std::string primitive = primitive_of(task); !primitive.empty()) {
            waiters.push_back(&task);
            may_be_service = may_be_service || primitive == "asyncio.Event.wait";
        } else if (!awaits_other_tasks(task)) {
            // Anything could complete a bare future.
            return std::nullopt;
        }
    }
    if (waiters.empty() || (failed == nullptr && may_be_service)) return std::nullopt;
    Finding finding = failed != nullptr ? explain_failure(run, loop, *waiters[0], *failed)
                                        : explain_standstill(run, loop, waiters);
    for (const AsyncTask& task : tasks) {
        if (!task.has_failed() && (failed != nullptr || awaits_other_tasks(task)))
            finding.add_victim(task_party(run, loop, task));
    }
    return finding;
}

}  // namespace

Findings find_stuck_tasks(const Evidence& evidence) {
    if (has_nothing_to_explain(evidence)) return {};
    const Run& run = evidence.run;
    const MainLine line(run, evidence.waits);
    for (const ThreadId id : line.threads()) {
        // It may have handed a coroutine to another thread's loop.
        const bool awaits_a_loop = line.waits_without_holder(id) && !run[id].wait->is_timed &&
                                   awaits_future(run[stack_now(run[id])]);
        const std::vector<ThreadId>& crew = line.crews().of(run[id].process);
        for (const ThreadId loop : awaits_a_loop ? crew : std::vector{id}) {
            const std::optional<Sighting>& seen = run[loop].sighting;
            if (!seen || seen->awaited != Awaited::tasks || !seen->is_lasting || !line.is_standstill(id) ||
                (!awaits_a_loop && run[run[id].process].handles_a_stop_signal) ||
                std::ranges::any_of(crew, [&](ThreadId other) { return may_call_back(run, other); }))
                continue;
            std::optional<Finding> finding = explain(run, loop, awaits_a_loop);
            if (!finding) continue;
            if (awaits_a_loop) finding->add_victim(waiting_party(run, id));
            for (const ThreadId waiter : line.behind(id)) finding->add_victim(waiting_party(run, waiter));
            return {*finding};
        }
    }
    return {};
}

}  // namespace gputrace
