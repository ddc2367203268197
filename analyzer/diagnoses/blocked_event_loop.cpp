// A coroutine blocks its thread, and so the event loop, to wait for what only that loop could bring about.
#include <fmt/format.h>

#include "analyzer/diagnoses/hangs.h"
#include "analyzer/model/stack_kinds.h"
#include "analyzer/model/wording.h"

namespace gputrace {

Findings find_blocked_event_loop(const Evidence& evidence) {
    if (has_nothing_to_suspect(evidence)) return {};
    const Run& run = evidence.run;
    const MainLine& line = evidence.line;
    for (const ThreadId id : line.threads()) {
        // If another thread has signalled it, the question is why that one has stopped.
        if (!line.waits_without_holder(id) || run[id].wait->is_timed ||
            !is_in_event_loop(run[stack_now(run[id])]) || !line.signals_to(id).empty() ||
            !line.is_standstill(id))
            continue;
        if (line.may_await_stop_signal(id) &&
            wording::python_primitive(run[stack_now(run[id])]).ends_with("Event.wait"))
            continue;
        Finding finding{"event-loop-blocked",
                        Severity::error,
                        fmt::format("{}, inside an asyncio event loop. None of the loop's tasks can run "
                                    "until that wait ends, and no other thread is left to end it.",
                                    wording::capitalized(tell_wait(run, id))),
                        kEventLoopAdvice,
                        {},
                        {}};
        finding.blame(waiting_party(run, id));
        add_victims(run, line, id, finding);
        return {finding};
    }
    return {};
}

}  // namespace gputrace
