// The program has finished, and its exit waits for a thread or worker that nobody tells to stop.
#include <fmt/format.h>

#include <algorithm>

#include "analyzer/diagnoses/hangs.h"
#include "analyzer/model/wording.h"

namespace gputrace {
namespace {

bool is_exiting(const Stack& stack) {
    return std::ranges::any_of(stack.frames, [](const Frame& frame) {
        if (frame.is_python) {
            return (frame.function == "_shutdown" && frame.file.ends_with("/threading.py")) ||
                   (frame.function == "_exit_function" && frame.file.ends_with("/util.py"));
        }
        return frame.function == "exit" || frame.function.ends_with("run_exit_handlers") ||
               frame.function == "__GI_exit";
    });
}

// It would go on like this for ever, left to itself.
bool waits_for_orders(const Run& run, const MainLine& line, ThreadId id) {
    const Sighting& seen = *run[id].sighting;
    if (!seen.is_lasting || seen.awaited == Awaited::outside ||
        (seen.activity == Activity::blocked && seen.is_timed))
        return false;
    if (seen.activity == Activity::polling || seen.activity == Activity::spinning)
        return run[id].wait->kind != WaitKind::device;
    // Workers take turns at their queue.
    return line.waits_without_holder(id) || seen.awaited == Awaited::pipe_data ||
           wording::python_primitive(run[stack_now(run[id])]) == "multiprocessing.Queue.get";
}

// Pairs of a thread that is exiting and one that it waits for.
std::vector<std::pair<ThreadId, ThreadId>> waits_at_exit(const Run& run, const MainLine& line) {
    std::vector<std::pair<ThreadId, ThreadId>> waits;
    for (const ThreadId id : line.threads()) {
        const std::vector<ThreadId> chain = line.behind(id);
        if (!chain.empty() && is_exiting(run[stack_now(run[chain[0]])]) &&
            (run[chain[0]].wait->kind == WaitKind::thread || run[chain[0]].wait->kind == WaitKind::child))
            waits.emplace_back(chain[0], id);
        // From 3.13 Python joins its threads where no hook sees which. It is one that runs the program's
        // code.
        if (!is_in_python_function(run[stack_now(run[id])], "_shutdown") || !line.waits_without_holder(id))
            continue;
        for (const ThreadId other : line.crews().of(run[id].process)) {
            if (other != id && run[other].sighting && has_own_frames(run[run[other].sighting->stack]))
                waits.emplace_back(id, other);
        }
    }
    return waits;
}

}  // namespace

Findings find_blocked_exit(const Evidence& evidence) {
    if (has_nothing_to_explain(evidence)) return {};
    const Run& run = evidence.run;
    const MainLine line(run, evidence.waits);
    for (const auto& [exiter, id] : waits_at_exit(run, line)) {
        if (!waits_for_orders(run, line, id) || line.has_helper(id, {id})) continue;
        Finding finding{"exit-blocked",
                        Severity::error,
                        fmt::format("The program has finished, but {} cannot exit: it waits for {}, which {} "
                                    "in {}, and which nothing tells to stop.",
                                    wording::thread(run, exiter), wording::thread(run, id),
                                    wording::wait(run, run[id]), wording::place(run[stack_now(run[id])])),
                        "Tell it to stop, with an event or a sentinel, on every path out of the program; or "
                        "make it a daemon.",
                        {},
                        {}};
        finding.blame(waiting_party(run, id));
        if (run[id].creator) finding.blame(creating_party(run, id, "started it here"));
        for (const Exception& exception : run.exceptions) {
            if (exception.tid != run[exiter].tid || exception.type == "KeyboardInterrupt") continue;
            finding.summary += fmt::format(" The program ended with an uncaught {} in {}.", exception.type,
                                           wording::place(run[exception.stack]));
            finding.blame(party(run, exception.tid, "raised " + exception.type + " here", exception.stack));
        }
        add_victims(run, line, exiter, finding);
        return {finding};
    }
    return {};
}

}  // namespace gputrace
