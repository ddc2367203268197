// A multiprocessing.Queue pickles in a thread of its own. What fails there is printed and dropped, and the
// `put` has long returned.
#include <fmt/format.h>

#include <algorithm>

#include "analyzer/diagnoses/hangs.h"
#include "analyzer/model/wording.h"

namespace gputrace {
namespace {

bool awaits_an_item(const Run& run, ThreadId id) {
    const std::string primitive = wording::python_primitive(run[stack_now(run[id])]);
    return primitive.ends_with("Queue.get") || primitive.ends_with("Queue.join");
}

// The wait began long after, at a queue of threads or when that queue had been closed.
bool is_at_another_queue(const Run& run, const Exception& failure, ThreadId waiter) {
    const std::optional<ThreadId> feeder = run.thread_of(failure);
    const bool was_closed = failure.stack.process == run[waiter].process && (!feeder || run[*feeder].ended);
    return run[waiter].sighting->began_long_after(failure.time) &&
           (was_closed || wording::python_primitive(run[stack_now(run[waiter])]).starts_with("queue."));
}

Finding explain(const Evidence& evidence, const Exception& failure) {
    const Run& run = evidence.run;
    Finding finding{
        "item-dropped",
        Severity::note,
        fmt::format("A multiprocessing.Queue in process {} dropped an item that it could not pickle, with {}",
                    run[failure.stack.process].pid, wording::exception(run, failure)),
        "Put only what can be pickled: no lambdas, local classes, locks or open files. For a "
        "DataLoader, that is what the dataset and collate_fn return.",
        {},
        {}};
    // The first `put` starts the feeder.
    if (const auto feeder = run.thread_of(failure))
        finding.blame(creating_party(run, *feeder, "first put into that queue here"));
    finding.blame(raising_party(run, failure, "dropped it here"));
    if (has_nothing_to_suspect(evidence) || failure.time > *run.watch.seen) return finding;
    const MainLine& line = evidence.line;
    const auto waiter = std::ranges::find_if(line.threads(), [&](ThreadId id) {
        return awaits_an_item(run, id) && !is_at_another_queue(run, failure, id);
    });
    if (waiter == line.threads().end()) return finding;
    const bool is_stuck = run[*waiter].wait && run[*waiter].sighting->is_lasting && !line.has_helper(*waiter);
    finding.severity = is_stuck ? Severity::error : Severity::warning;
    if (is_stuck) finding.summary.insert(0, wording::capitalized(tell_wait(run, *waiter)) + ". ");
    add_victims(run, line, *waiter, finding);
    return finding;
}

}  // namespace

// The first that someone waits for, or else the first.
Findings find_dropped_item(const Evidence& evidence) {
    std::vector<Exception> failures = evidence.run.dropped_items;
    if (failures.empty()) return {};
    std::ranges::stable_sort(failures, {}, &Exception::time);
    for (const Exception& failure : failures) {
        if (Finding finding = explain(evidence, failure); finding.severity != Severity::note)
            return {finding};
    }
    return {explain(evidence, failures[0])};
}

}  // namespace gputrace
