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
           stack.has("serve_forever", "/socketserver.py");
}

// Not another client, nor the main thread of a program that has started its server and now only sleeps.
bool may_yet_accept(const Run& run, ThreadId id, bool is_server_running) {
    const Thread& thread = run[id];
    if (is_busy(thread) || runs_a_server(run[stack_now(thread)])) return true;
    return may_act(run, id) && thread.sighting->system_call != "recv" &&
           !(is_server_running && run[thread.process].main_thread == id);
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
        const bool is_server = runs_a_server(run[stack_now(run[id])]);
        if (std::ranges::any_of(evidence.line.crews().of(run[id].process), [&](ThreadId other) {
                return other != id && may_yet_accept(run, other, is_server);
            }))
            continue;
        std::optional<Finding> finding = explain_by_dead_thread(
            run, id, tell_wait(run, id),
            [](const Run& of, const ThreadDeath& death) { return of[death.thread].ended.has_value(); });
        if (is_server) finding = explain_call_to_itself(run, id);
        if (!finding) continue;
        add_victims(run, evidence.line, id, *finding);
        return {*finding};
    }
    return {};
}

}  // namespace gputrace
