// A process ends with the exception of a timeout. That has only the waiter's stack, but the monitor has seen
// whom it was waiting for.
#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "analyzer/diagnoses/hangs.h"
#include "analyzer/model/fork_server.h"
#include "analyzer/model/last_words.h"
#include "analyzer/model/pool_stacks.h"
#include "analyzer/model/stack_kinds.h"
#include "analyzer/model/wording.h"

namespace gputrace {
namespace {

bool is_raised_in(const Stack& traceback, std::string_view file) {
    return !traceback.frames.empty() && traceback.frames[0].is_in(file);
}

std::vector<ThreadId> workers_of(const Evidence& evidence, ThreadId waiter,
                                 bool (*has_a_task)(const Stack&)) {
    const Run& run = evidence.run;
    std::vector<ThreadId> workers = evidence.line.crews().with_children(run[waiter].process);
    std::erase_if(workers, [&](ThreadId id) {
        return id == waiter || !run[id].sighting || !has_a_task(run[run[id].sighting->stack]);
    });
    return workers;
}

// A stage of a pipeline that waits for items is only idle, so those who feed it stand for it.
std::vector<ThreadId> first_stages(const Evidence& evidence, ThreadId waiter) {
    const Run& run = evidence.run;
    std::vector<ThreadId> stages{waiter};
    std::vector<ThreadId> first;
    for (size_t i = 0; i < stages.size(); ++i) {
        const Stack& stack = run[stack_now(run[stages[i]])];
        if (i != 0 && !is_in_queue_get(stack)) {
            if (has_own_frames(stack)) first.push_back(stages[i]);
            continue;
        }
        for (const Signal* signal : evidence.line.signals_to(stages[i])) {
            if (run[signal->thread].sighting && std::ranges::count(stages, signal->thread) == 0)
                stages.push_back(signal->thread);
        }
    }
    return first;
}

std::vector<ThreadId> those_awaited(const Evidence& evidence, ThreadId waiter, const Stack& traceback) {
    if (traceback.has("_get_data", "/torch/utils/data/dataloader.py"))
        return workers_of(evidence, waiter, is_in_data_loader_task);
    if (is_raised_in(traceback, "/multiprocessing/pool.py"))
        return workers_of(evidence, waiter, is_in_pool_task);
    // A future has a signal from the thread that runs it, but none from a process.
    const std::vector<ThreadId> stages = first_stages(evidence, waiter);
    return stages.empty() && is_raised_in(traceback, "/concurrent/futures/_base.py")
               ? workers_of(evidence, waiter, is_in_process_executor_task)
               : stages;
}

// A multiprocessing.Pool replaces it, and goes on with the other tasks.
const LastWords* lost_worker(const Run& run, const Exception& timeout, const Sighting& waiter) {
    if (!is_raised_in(run[timeout.stack], "/multiprocessing/pool.py")) return nullptr;
    const auto lost = std::ranges::find_if(run.watch.last_words, [&](const LastWords& words) {
        const Process& worker = run[words.process];
        return employer_of(run, worker) == timeout.stack.process && was_started_as_worker(worker) &&
               !was_dismissed(run, words) && !was_killed_by_parent(words) &&
               worker.ending.time < timeout.time &&
               (!waiter.began_long_after(worker.ending.time) || is_in_pool_task(run[words.stack]));
    });
    return lost != run.watch.last_words.end() ? &*lost : nullptr;
}

void add_to(const Evidence& evidence, const Exception& timeout, Finding& finding) {
    const Run& run = evidence.run;
    const std::optional<ThreadId> waiter = run.thread_of(timeout);
    if (!waiter || !is_seen_stuck(run[*waiter]) ||
        !have_one_call_site(run[timeout.stack], run[run[*waiter].sighting->stack]))
        return;
    const LastWords* lost = lost_worker(run, timeout, *run[*waiter].sighting);
    const std::vector<ThreadId> awaited = those_awaited(evidence, *waiter, run[timeout.stack]);
    if (lost == nullptr && awaited.empty()) return;
    for (Party& raiser : std::exchange(finding.culprits, {})) finding.add_victim(std::move(raiser));
    if (lost != nullptr) {
        const Process& worker = run[lost->process];
        finding.add_sentence(fmt::format("its worker, process {}, {}, and its task was lost.", worker.pid,
                                         wording::ending(worker.ending)));
        finding.advice = "Find out why that worker ended.";
        finding.blame(dying_party(run, *lost));
        return;
    }
    finding.add_sentence(fmt::format("As last seen during that wait: {}.", tell_wait(run, awaited[0])));
    finding.advice = "Find out what kept that one. If it was only slow, raise the timeout.";
    for (const ThreadId id : awaited) finding.blame(waiting_party(run, id));
}

}  // namespace

void add_the_awaited(const Evidence& evidence, Findings& findings) {
    for (Finding& finding : findings) {
        if (finding.kind != "uncaught-exception" || finding.severity != Severity::error ||
            finding.culprits.empty() || !finding.culprits[0].process)
            continue;
        const Exception* last = exception_that_ended(evidence.run, *finding.culprits[0].process);
        if (last != nullptr && tells_of_a_timeout(*last)) add_to(evidence, *last, finding);
    }
}

}  // namespace gputrace
