// A server's handler waits at a queue for a thread that was started for its request and has died, as a
// streamer's `generate` can. The server goes on, so this does without a snapshot.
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

bool is_stranded(const Run& run, const Thread& thread) {
    const Process& process = run[thread.process];
    return thread.wait && !thread.wait->is_timed && !process.ending.is_clean() &&
           process.ending.time - thread.wait->since > stall_threshold(process) &&
           wording::python_primitive(run[thread.wait->lock.stack]) == "queue.Queue.get" &&
           handles_a_request(run[thread.wait->lock.stack]);
}

}  // namespace

Findings find_stranded_requests(const Evidence& evidence) {
    const Run& run = evidence.run;
    if (run.exceptions.empty() || std::ranges::any_of(evidence.earlier, is_about_a_hang)) return {};
    const std::vector<ThreadDeath> deaths = thread_deaths(run);
    Findings findings;
    for (size_t i = 0; i < run.threads.size(); ++i) {
        const auto waiter = ThreadId(i);
        if (!is_stranded(run, run[waiter])) continue;
        const Process& process = run[run[waiter].process];
        for (const auto& [dead, exception] : deaths) {
            if (run[dead].process != run[waiter].process ||
                process.ending.time - exception->time < stall_threshold(process) ||
                !was_started_for(run, dead, *exception, waiter))
                continue;
            Finding finding = explain_thread_death(run, {dead, exception}, tell_wait(run, waiter),
                                                   ", which was started for it,");
            finding.severity = Severity::warning;
            finding.add_victim(waiting_party(run, waiter));
            add_or_merge(findings, std::move(finding));
            break;
        }
    }
    return findings;
}

}  // namespace gputrace
