// A server's handler waits for a thread that has died: one that was started for its request, as a streamer's
// `generate` is, or the only one that took requests from a queue. The server goes on, so this does without a
// snapshot.
#include <fmt/format.h>

#include <algorithm>

#include "analyzer/diagnoses/hangs.h"
#include "analyzer/diagnoses/thread_deaths.h"
#include "analyzer/model/build_sightings.h"
#include "analyzer/model/model_phase.h"
#include "analyzer/model/pool_stacks.h"
#include "analyzer/model/stack_kinds.h"
#include "analyzer/model/wording.h"

namespace gputrace {
namespace {

using namespace std::chrono_literals;

// Starlette, and so FastAPI, takes each piece on any thread of a pool.
bool streams_a_response(const Stack& stack) { return stack.has("_next", "/starlette/concurrency.py"); }

bool handles_a_request(const Stack& stack) {
    return stack.has("finish_request", "/socketserver.py") || is_in_event_loop(stack) ||
           is_in_executor_task(stack) || streams_a_response(stack) ||
           stack.has("handle_request", "/gunicorn/workers/sync.py") ||
           (has_own_frames(stack) && stack.has("run", "/anyio/_backends/_asyncio.py"));
}

// The other threads that are on record as having used the queue.
std::set<ThreadId> others_at_its_queue(const Run& run, ThreadId waiter) {
    const Signal* get = last_release_of(run, waiter, "queue.Queue.get");
    std::set<ThreadId> others;
    for (const Signal& signal : run.watch.signals) {
        if (get != nullptr && signal.object == get->object && signal.thread != waiter &&
            signal.stack.process == get->stack.process)
            others.insert(signal.thread);
    }
    return others;
}

bool was_started_for(const Run& run, ThreadId dead, const Exception& exception, ThreadId waiter) {
    const Wait& wait = *run[waiter].wait;
    const Stack& stack = run[wait.lock.stack];
    const bool is_its_own = run[dead].creator == waiter;
    const std::set<ThreadId> others = others_at_its_queue(run, waiter);
    if (!others.empty()) {
        // A pool's other threads have taken the earlier pieces.
        const auto has_only_taken = [&](ThreadId id) {
            return streams_a_response(stack) && last_release_of(run, id, "queue.Queue.put") == nullptr;
        };
        return others.contains(dead) &&
               std::ranges::all_of(others, [&](ThreadId id) { return id == dead || has_only_taken(id); }) &&
               (is_its_own || streams_a_response(stack) || is_in_event_loop(run[run[dead].creation_stack]));
    }
    const auto is_later = [&](const Thread& thread) {
        return thread.creator == waiter && thread.created > run[dead].created;
    };
    // An executor's task may be a loop that waits for work, and a response a feed of events.
    const bool is_tied = is_generating(run[exception.stack]) ? is_its_own || streams_a_response(stack)
                                                             : is_its_own && !is_in_executor_task(stack);
    return is_tied && wait.since > run[dead].created - 100ms && wait.since < exception.time + 1s &&
           std::ranges::none_of(run.threads, is_later);
}

// Just before it began to wait, for an answer that nobody else has had a part in.
bool has_handed_work_to(const Run& run, ThreadId dead, ThreadId waiter) {
    const Signal* put = last_release_of(run, waiter, "queue.Queue.put");
    if (put == nullptr || run[waiter].wait->since - put->time > 1s ||
        !others_at_its_queue(run, waiter).empty())
        return false;
    std::set<ThreadId> takers;
    for (const Signal& signal : run.watch.signals) {
        if (signal.object == put->object && signal.stack.process == put->stack.process &&
            wording::python_primitive(run[signal.stack]).starts_with("queue.Queue.get"))
            takers.insert(signal.thread);
    }
    return takers == std::set{dead};
}

// In which primitive; or empty.
std::string where_stranded(const Run& run, const Thread& thread) {
    const Process& process = run[thread.process];
    const bool is_stranded = thread.wait && !thread.wait->is_timed && !process.ending.is_clean() &&
                             process.ending.time - thread.wait->since > stall_threshold(process) &&
                             handles_a_request(run[thread.wait->lock.stack]);
    const std::string primitive = is_stranded ? wording::python_primitive(run[thread.wait->lock.stack]) : "";
    return primitive == "queue.Queue.get" || primitive == "threading.Event.wait" ||
                   primitive == "concurrent.futures.Future.result"
               ? primitive
               : "";
}

}  // namespace

Findings find_stranded_requests(const Evidence& evidence) {
    const Run& run = evidence.run;
    if (run.exceptions.empty() || std::ranges::any_of(evidence.earlier, is_about_a_hang)) return {};
    const std::vector<ThreadDeath> deaths = thread_deaths(run);
    Findings findings;
    for (size_t i = 0; i < run.threads.size(); ++i) {
        const auto waiter = ThreadId(i);
        const std::string primitive = where_stranded(run, run[waiter]);
        if (primitive.empty()) continue;
        const Process& process = run[run[waiter].process];
        for (const auto& [dead, exception] : deaths) {
            if (run[dead].process != run[waiter].process ||
                process.ending.time - exception->time < stall_threshold(process))
                continue;
            const bool is_its_own =
                primitive == "queue.Queue.get" && was_started_for(run, dead, *exception, waiter);
            if (!is_its_own && !has_handed_work_to(run, dead, waiter)) continue;
            Finding finding = explain_thread_death(
                run, {dead, exception}, tell_wait(run, waiter),
                is_its_own ? ", which was started for it," : ", which took its requests,");
            finding.severity = Severity::warning;
            finding.add_victim(waiting_party(run, waiter));
            add_or_merge(findings, std::move(finding));
            break;
        }
    }
    return findings;
}

}  // namespace gputrace
