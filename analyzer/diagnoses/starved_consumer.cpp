// A main thread keeps timing out at a queue whose producer has died. If it prints that it is waiting, the
// monitor takes that for progress, so this does without a snapshot.
#include <fmt/format.h>

#include <algorithm>

#include "analyzer/diagnoses/hangs.h"
#include "analyzer/model/build_sightings.h"
#include "analyzer/model/stack_kinds.h"
#include "analyzer/model/wording.h"

namespace gputrace {
namespace {

// By the monitor's samples, over a stall or more.
bool has_idled_since(const Process& process, Time since) {
    const auto first =
        std::ranges::find_if(process.usage, [&](const Usage& usage) { return usage.time > since; });
    if (first == process.usage.end()) return false;
    const Time span = process.usage.back().time - first->time;
    return span >= stall_threshold(process) && process.usage.back().cpu - first->cpu < span / 30;
}

// It has not gone on to other locks or queues, and has timed out for a stall or more.
bool has_only_tried(const Run& run, const Signal& get, Time since) {
    return get.time - since > stall_threshold(run[get.stack.process]) &&
           std::ranges::none_of(run.watch.signals, [&](const Signal& signal) {
               return signal.thread == get.thread && signal.kind == get.kind &&
                      signal.time > since + (get.time - since) / 2 &&
                      wording::python_primitive(run[signal.stack]).starts_with("queue.") &&
                      signal.object != get.object;
           });
}

bool is_parked(const Thread& thread) {
    return thread.wait && !thread.wait->is_timed &&
           (thread.wait->kind == WaitKind::lock || thread.wait->kind == WaitKind::condition);
}

// The threads of other libraries may run the program's callbacks.
bool only_ticks_in_a_library(const Run& run, const Thread& thread) {
    if (!thread.wait || !thread.wait->is_timed) return false;
    const Stack& stack = run[thread.wait->lock.stack];
    return stack.has("run", "/tqdm/_monitor.py") || std::ranges::any_of(stack.frames, [](const Frame& frame) {
               return frame.module.find("/libjemalloc") != std::string::npos;
           });
}

// No other thread or process could take the producer's place.
bool is_alone(const Run& run, const MainLine& line, ThreadId consumer, Time since) {
    const auto may_help = [&](const Thread& thread) {
        return thread.process == run[consumer].process && &thread != &run[consumer] &&
               (thread.ended ? *thread.ended > since + std::chrono::seconds(1)
                             : !is_parked(thread) && !only_ticks_in_a_library(run, thread));
    };
    return std::ranges::none_of(run.threads, may_help) &&
           line.crews().children_of(run[consumer].process).empty();
}

// Where it waits with a timeout, or where Ctrl-C found it.
std::optional<Party> at_its_queue(const Run& run, ThreadId consumer, const Exception* interrupt) {
    if (interrupt != nullptr && interrupt->is_of(run[consumer]) && is_in_queue_get(run[interrupt->stack]))
        return raising_party(run, *interrupt, "waited here until Ctrl-C");
    const std::optional<Wait>& wait = run[consumer].wait;
    if (wait && wait->is_timed && is_in_queue_get(run[wait->lock.stack])) return waiting_party(run, consumer);
    return std::nullopt;
}

std::optional<Finding> explain(const Run& run, const MainLine& line, const Exception& exception,
                               const Exception* interrupt) {
    const Process& process = run[exception.stack.process];
    const std::optional<ThreadId> producer = run.thread_of(exception);
    if (!producer || !run[*producer].ended || !process.main_thread ||
        process.ending.kind == Ending::Kind::exited)
        return std::nullopt;
    const ThreadId consumer = *process.main_thread;
    const Signal* put = last_release_of(run, *producer, "queue.Queue.put");
    const Signal* get = last_release_of(run, consumer, "queue.Queue.get");
    const std::optional<Party> waiter = at_its_queue(run, consumer, interrupt);
    if (put == nullptr || get == nullptr || put->object != get->object || !waiter ||
        !has_only_tried(run, *get, exception.time) || !has_idled_since(process, exception.time) ||
        !is_alone(run, line, consumer, exception.time))
        return std::nullopt;
    Finding finding{
        "signaller-gone",
        Severity::warning,
        fmt::format(
            "{} in {} keeps timing out in queue.Queue.get, but {}, which used to fill that queue, died of {}",
            wording::capitalized(wording::thread(run, consumer)), wording::place(waiter->stack),
            wording::thread(run, *producer), wording::exception(run, exception)),
        "Fix the cause of the exception. At each timeout, check that the producer is alive.",
        {},
        {}};
    finding.blame(party(run, *producer, "raised it here", exception.stack));
    finding.add_victim(*waiter);
    return finding;
}

}  // namespace

Findings find_starved_consumer(const Evidence& evidence) {
    const Run& run = evidence.run;
    if (run.exceptions.empty() || std::ranges::any_of(evidence.earlier, is_about_a_hang)) return {};
    const Exception& last = run.exceptions.back();
    const bool is_interrupted = last.type == "KeyboardInterrupt" && run.exceptions.size() > 1;
    const std::optional<Finding> finding = is_interrupted
                                               ? explain(run, evidence.line, run.exceptions.end()[-2], &last)
                                               : explain(run, evidence.line, last, nullptr);
    return finding ? Findings{*finding} : Findings{};
}

}  // namespace gputrace
