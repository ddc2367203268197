// A thread waits for what it is itself in the middle of, mostly because a signal's handler has interrupted
// it. These primitives have no holder, so the wait graph has no edge for that.
#include <fmt/format.h>

#include <algorithm>

#include "analyzer/diagnoses/hangs.h"
#include "analyzer/model/places.h"
#include "analyzer/model/stack_kinds.h"
#include "analyzer/model/wording.h"

namespace gputrace {
namespace {

// multiprocessing's notify waits for each sleeper to wake, this thread among them.
bool wakes_itself(const Stack& stack) {
    constexpr std::string_view kFile = "/multiprocessing/synchronize.py";
    return is_in_python_function(stack, "notify", kFile) && stack.has("wait", kFile);
}

std::optional<Finding> explain(const Run& run, const MainLine& line, ThreadId id) {
    if (!line.waits_without_holder(id) || run[id].wait->is_timed) return std::nullopt;
    const Stack& stack = run[stack_now(run[id])];
    Finding finding{"self-deadlock", Severity::error, "Self-deadlock: " + tell_wait(run, id), "", {}, {}};
    finding.blame(waiting_party(run, id));
    if (wakes_itself(stack)) {
        finding.summary +=
            ", for the event's sleepers to wake. It is one of them itself: a handler has interrupted its "
            "wait.";
        finding.advice =
            "Do not set a multiprocessing.Event in a signal handler of a process that waits on it. Set a "
            "plain flag or a threading.Event, or set it from another thread.";
        return finding;
    }
    const std::vector<const Places*> kept = kept_places(run, line, id);
    const auto is_still_its_own = [&](const Places* places) {
        return places->thread == id && places->is_taken_by_with && is_still_inside(run[places->stack], stack);
    };
    if (kept.empty() || !std::ranges::all_of(kept, is_still_its_own) || line.has_helper(id))
        return std::nullopt;
    finding.summary +=
        fmt::format(", and itself has every place, since {}.", wording::place(run[kept[0]->stack]));
    finding.advice =
        "Leave the `with` before taking the semaphore again. A signal handler must not take one that the "
        "code it interrupts may have.";
    for (const Places* places : kept) finding.blame(keeping_party(run, *places));
    return finding;
}

}  // namespace

Findings find_reentry(const Evidence& evidence) {
    if (has_nothing_to_explain(evidence)) return {};
    for (const ThreadId id : evidence.line.threads()) {
        std::optional<Finding> finding = explain(evidence.run, evidence.line, id);
        if (!finding) continue;
        add_victims(evidence.run, evidence.line, id, *finding);
        return {*finding};
    }
    return {};
}

}  // namespace gputrace
