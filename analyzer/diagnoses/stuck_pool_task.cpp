// A pool's task can never go on, while the job keeps asking a Manager for its results, as `datasets.map`
// does. That asking passes for work, so there is no stall.
#include <fmt/format.h>

#include <algorithm>

#include "analyzer/diagnoses/hangs.h"
#include "analyzer/model/pool_stacks.h"
#include "analyzer/model/stack_kinds.h"
#include "analyzer/model/wording.h"

namespace gputrace {
namespace {

// Only another thread of that worker could end the wait.
bool waits_within_its_process(const Thread& thread) {
    return is_seen_stuck(thread) && awaits_own_process(thread) && !thread.sighting->is_timed;
}

// A library's thread counts too: it may be fetching what the task awaits.
bool is_stuck_in_a_task(const Run& run, const MainLine& line, ThreadId id) {
    return waits_within_its_process(run[id]) && is_in_pool_task(run[stack_now(run[id])]) &&
           line.waits_without_holder(id) &&
           std::ranges::all_of(line.crews().of(run[id].process),
                               [&](ThreadId other) { return waits_within_its_process(run[other]); });
}

}  // namespace

bool only_asks_a_manager(const Run& run, const MainLine& line, ThreadId waiter) {
    const auto may_answer = [&](ThreadId id) {
        const Stack& stack = run[stack_now(run[id])];
        return id != waiter && std::ranges::count(line.behind(waiter), id) == 0 &&
               !is_in_manager(stack, "serve_client") && (!run[id].sighting || has_own_frames(stack));
    };
    return !is_busy(run[waiter]) && calls_a_manager(run[run[waiter].sighting->stack]) &&
           std::ranges::none_of(line.actors(), may_answer);
}

Findings find_stuck_pool_task(const Evidence& evidence) {
    if (has_nothing_to_suspect(evidence)) return {};
    const Run& run = evidence.run;
    const MainLine& line = evidence.line;
    for (const ThreadId waiter : line.threads()) {
        if (!only_asks_a_manager(run, line, waiter)) continue;
        std::vector<ThreadId> stuck = line.crews().children_of(run[waiter].process);
        std::erase_if(stuck, [&](ThreadId id) { return !is_stuck_in_a_task(run, line, id); });
        if (stuck.empty()) continue;
        Finding finding{
            "standstill",
            Severity::warning,
            fmt::format("{} in {} keeps asking a Manager while a task of its pool is stuck: {}, and "
                        "no other thread of that worker is at work.",
                        wording::capitalized(wording::thread(run, waiter)),
                        wording::place(run[run[waiter].sighting->stack]), tell_wait(run, stuck[0])),
            "Look for what was to end that wait. A forked worker has none of its parent's threads.",
            {},
            {}};
        for (const ThreadId id : stuck) finding.blame(waiting_party(run, id));
        finding.add_victim(party(run, waiter, "keeps asking here", run[waiter].sighting->stack));
        return {finding};
    }
    return {};
}

}  // namespace gputrace
