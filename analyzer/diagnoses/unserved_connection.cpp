// A thread awaits an answer from its own process's server, which has not even accepted the connection.
#include <algorithm>

#include "analyzer/diagnoses/hangs.h"
#include "analyzer/diagnoses/thread_deaths.h"
#include "analyzer/model/stack_kinds.h"
#include "analyzer/model/wording.h"

namespace gputrace {
namespace {

bool runs_a_server(const Stack& stack) {
    return is_in_event_loop(stack) || stack.has("_handle_request_noblock", "/socketserver.py") ||
           is_in_socket_server(stack);
}

// Not another client, nor one that only sleeps, or waits for a thread.
bool may_yet_accept(const Run& run, ThreadId id) {
    const Thread& thread = run[id];
    const Stack& stack = run[stack_now(thread)];
    if (is_busy(thread) || runs_a_server(stack)) return true;
    const Sighting& seen = *thread.sighting;
    return seen.system_call != "recv" && !seen.loop_only_sleeps &&
           (may_act(run, id) || (has_own_frames(stack) && seen.awaited != Awaited::futex));
}

Finding explain_call_to_itself(const Run& run, ThreadId id) {
    const bool is_in_loop = is_in_event_loop(run[stack_now(run[id])]);
    Finding finding{is_in_loop ? "event-loop-blocked" : "self-deadlock",
                    Severity::error,
                    wording::capitalized(tell_wait(run, id)) +
                        ". It is the server's own thread, and is inside a handler.",
                    is_in_loop
                        ? "Call the other handler's function directly, or use an asynchronous client."
                        : "Call the other handler's function directly, or give each request a thread, as "
                          "ThreadingHTTPServer does.",
                    {},
                    {}};
    finding.blame(waiting_party(run, id));
    return finding;
}

}  // namespace

Findings find_unserved_connection(const Evidence& evidence) {
    if (has_nothing_to_explain(evidence)) return {};
    const Run& run = evidence.run;
    for (size_t i = 0; i < run.threads.size(); ++i) {
        const auto id = ThreadId(i);
        if (!is_seen_stuck(run[id]) || !run[id].sighting->is_unaccepted) continue;
        if (std::ranges::any_of(evidence.line.job_s_crew(run[id].process),
                                [&](ThreadId other) { return other != id && may_yet_accept(run, other); }))
            continue;
        std::optional<Finding> finding = explain_by_dead_thread(
            run, id, tell_wait(run, id),
            [](const Run& of, const ThreadDeath& death) { return of[death.thread].ended.has_value(); });
        if (!finding && runs_a_server(run[stack_now(run[id])])) finding = explain_call_to_itself(run, id);
        if (!finding) continue;
        add_victims(run, evidence.line, id, *finding);
        return {*finding};
    }
    return {};
}

}  // namespace gputrace
