#include "analyzer/model/places.h"

#include <algorithm>

#include "analyzer/model/stack_kinds.h"
#include "analyzer/model/wording.h"

namespace gputrace {
namespace {

std::vector<const Places*> records_of(const Run& run, const MainLine& line, ThreadId waiter) {
    std::vector<const Places*> records;
    const uint64_t object = line.object_of(waiter);
    if (object == 0 || run[waiter].wait->kind != WaitKind::lock) return records;
    for (const Places& places : run.watch.places) {
        if (places.object == object &&
            (run[waiter].wait->lock.id.is_shared() || places.stack.process == run[waiter].process))
            records.push_back(&places);
    }
    return records;
}

bool is_taken_by_the_program(const Stack& stack) {
    const std::string primitive = wording::python_primitive(stack);
    return primitive.empty() || primitive == "threading.Semaphore.acquire";
}

bool has_died(const Run& run, ProcessId process) {
    return run[process].ending.is_over() && run[process].ending.time <= *run.watch.seen;
}

bool has_ended(const Run& run, const Places& places) {
    if (!places.thread) return true;
    const Thread& thread = run[*places.thread];
    // A thread that has moved since the snapshot lacks a sighting too.
    return !thread.sighting &&
           (has_died(run, thread.process) || (thread.ended && *thread.ended <= *run.watch.seen));
}

// A thread that waits in the very line that took them has come round to it again.
bool has_gone_on(const Stack& taking, const Stack& now) {
    const Frame& site = *taking.call_site();
    const auto calls = std::ranges::count(now.frames, site.function, &Frame::function);
    const Frame* here = now.call_site();
    const bool is_back = calls == 1 && here->function == site.function && here->line == site.line;
    return is_back || has_returned(taking, now);
}

// A thread that was started beside the take may have been given the place.
bool has_started_a_thread_for(const Run& run, const Places& places, ThreadId waiter) {
    return std::ranges::any_of(run.threads, [&](const Thread& thread) {
        return &thread != &run[waiter] && !thread.ended && thread.creator &&
               thread.creator == places.thread && thread.created > places.since &&
               is_still_inside(run[places.stack], run[thread.creation_stack]);
    });
}

bool is_abandoned(const Run& run, const MainLine& line, const Places& places, ThreadId waiter) {
    if (has_started_a_thread_for(run, places, waiter)) return false;
    if (has_ended(run, places)) return true;
    const Thread& keeper = run[*places.thread];
    if (is_busy(keeper)) return false;
    const Stack& now = run[stack_now(keeper)];
    if (places.is_meant_to_be_released) return has_gone_on(run[places.stack], now);
    return has_returned(run[places.stack], now) && !has_own_frames(now) &&
           line.waits_without_holder(*places.thread);
}

// It may have been handed a place. The main thread is the one that hands out work.
bool has_worker_at_work(const Run& run, const MainLine& line, ThreadId waiter) {
    const Thread& waiting = run[waiter];
    const auto works = [&](ThreadId id) {
        return id != waiter && id != run[waiting.process].main_thread && id != run[run.root()].main_thread &&
               may_act(run, id) && !is_heartbeat(run, id, waiting.wait->since);
    };
    for (size_t i = 0; i < run.processes.size(); ++i) {
        const auto process = ProcessId(i);
        const bool has_access =
            process == waiting.process || (waiting.wait->lock.id.is_shared() && !has_died(run, process));
        if (has_access && std::ranges::any_of(line.crews().of(process), works)) return true;
    }
    return false;
}

}  // namespace

std::vector<const Places*> kept_places(const Run& run, const MainLine& line, ThreadId waiter) {
    std::vector<const Places*> kept = records_of(run, line, waiter);
    if (std::ranges::any_of(kept, &Places::is_handed_over)) return {};
    std::erase_if(kept, [&](const Places* places) {
        return places->count == 0 || places->since > *run.watch.seen ||
               !is_taken_by_the_program(run[places->stack]);
    });
    std::ranges::stable_sort(kept, std::greater(), &Places::count);
    return kept;
}

bool awaits_a_keeper(const Run& run, const MainLine& line, ThreadId waiter) {
    const std::vector<const Places*> kept = kept_places(run, line, waiter);
    return !kept.empty() && (std::ranges::any_of(kept, &Places::is_meant_to_be_released) ||
                             std::ranges::any_of(kept, &Places::is_taken_by_with) ||
                             std::ranges::any_of(records_of(run, line, waiter), &Places::has_given_back));
}

std::vector<const Places*> leaked_places(const Run& run, const MainLine& line, ThreadId waiter) {
    const std::vector<const Places*> kept = kept_places(run, line, waiter);
    std::vector<const Places*> leaked = kept;
    std::erase_if(leaked, [&](const Places* places) { return !is_abandoned(run, line, *places, waiter); });
    if (leaked.empty()) return {};
    // Each sign alone is also that of a semaphore whose first hand-over is yet to come.
    const bool is_meant = std::ranges::all_of(leaked, &Places::is_meant_to_be_released);
    const bool is_usual = std::ranges::any_of(records_of(run, line, waiter), &Places::has_given_back);
    const bool is_sure =
        is_meant && is_usual && leaked.size() == kept.size() && !has_worker_at_work(run, line, waiter);
    return is_sure || ((is_meant || is_usual) && line.is_standstill(waiter)) ? leaked
                                                                             : std::vector<const Places*>();
}

}  // namespace gputrace
