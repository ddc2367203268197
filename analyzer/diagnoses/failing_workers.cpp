// The workers of a multiprocessing.Pool die as they start, and it replaces them for ever. That looks like
// progress, so it is told from the trace alone.
#include <fmt/format.h>

#include <algorithm>

#include "analyzer/diagnoses/hangs.h"
#include "analyzer/model/build_sightings.h"
#include "analyzer/model/fork_server.h"
#include "analyzer/model/pool_stacks.h"
#include "analyzer/model/stack_kinds.h"
#include "analyzer/model/wording.h"

namespace gputrace {
namespace {

using namespace std::chrono_literals;

// A wait for a pool that lasted until the trace's end, or until Ctrl-C.
struct PoolWait {
    Party party;
    StackRef stack;
    Time since;
    Time until;
};

std::vector<PoolWait> waits_for_pools(const Run& run) {
    std::vector<PoolWait> waits;
    for (const Exception& exception : run.exceptions) {
        if (exception.type != "KeyboardInterrupt" || !awaits_pool(run[exception.stack])) continue;
        waits.push_back({raising_party(run, exception, "waited here until Ctrl-C"), exception.stack,
                         run[exception.stack.process].started, exception.time});
    }
    for (size_t i = 0; i < run.threads.size(); ++i) {
        const Thread& thread = run.threads[i];
        const Ending& ending = run[thread.process].ending;
        if (!thread.wait || ending.is_clean() || !awaits_pool(run[stack_now(thread)])) continue;
        // Reading thousands of workers' files takes a while, and misses those who come meanwhile.
        const Time until = ending.time - (ending.kind == Ending::Kind::running ? run.reading_took : Time{});
        waits.push_back({waiting_party(run, ThreadId(i)), stack_now(thread), thread.wait->since, until});
    }
    return waits;
}

// Each as it ended.
std::set<ProcessId> workers_of(const Run& run, ProcessId owner) {
    std::set<ProcessId> workers;
    for (size_t i = 0; i < run.processes.size(); ++i) {
        const Process& process = run.processes[i];
        if (!process.parent || !process.main_thread) continue;
        const Process& parent = run[*process.parent];
        const bool is_worker =
            process.parent == owner
                ? is_in_pool(run[run[*process.main_thread].creation_stack], PoolPart::worker_start)
                : parent.parent == owner && is_fork_server(parent);
        const ProcessId last = run.last_image(ProcessId(i));
        // The first start also starts multiprocessing's helpers, and so may a fork server's own import of the
        // main module.
        const bool is_helper = (process.parent == owner && is_fork_server(run[last])) ||
                               run[last].command.find(".resource_tracker") != std::string::npos;
        if (is_worker && !is_helper) workers.insert(last);
    }
    return workers;
}

// A task's own exception ends no worker.
bool has_ended_a_start(const Run& run, const Exception& exception) {
    const Stack& stack = run[exception.stack];
    return exception.type != "KeyboardInterrupt" && exception.tid == run[exception.stack.process].pid &&
           (is_in_pool(stack, PoolPart::worker) || has_function(stack, {"spawn_main", "_serve_one"}));
}

const char* advice_on_start(const Stack& raised) {
    return has_function(raised, {"_check_not_importing_main"})
               ? "Each new worker imports the main module, and so makes a pool in turn. Put the program's "
                 "work under `if __name__ == \"__main__\":`."
               : "Fix the cause of the exception, in the initializer or in what the worker imports. "
                 "concurrent.futures.ProcessPoolExecutor gives up with BrokenProcessPool instead.";
}

std::optional<Finding> explain(const Run& run, const PoolWait& wait) {
    constexpr size_t kFewestFailures = 3;
    const std::set<ProcessId> workers = workers_of(run, wait.stack.process);
    const Exception* last = nullptr;
    size_t failures = 0;
    Time first = Time::max();
    // A worker that is older has got past its start.
    Time proof = std::clamp<Time>(stall_threshold(run[wait.stack.process]), 1s, 2s);
    for (const Exception& exception : run.exceptions) {
        const Time started = run[exception.stack.process].started;
        if (!workers.contains(exception.stack.process) || started < wait.since ||
            exception.time > wait.until || !has_ended_a_start(run, exception))
            continue;
        ++failures;
        first = std::min(first, started);
        proof = std::max(proof, 2 * (exception.time - started));
        if (last == nullptr || exception.time > last->time) last = &exception;
    }
    if (failures < kFewestFailures || last->time - first < proof || last->time + proof < wait.until)
        return std::nullopt;
    const auto is_sound = [&](ProcessId id) {
        const Ending& ending = run[id].ending;
        if (ending.is_over() && ending.time < last->time) return ending.is_clean() && ending.time > first;
        return last->time - run[id].started >= proof;
    };
    if (std::ranges::any_of(workers, is_sound)) return std::nullopt;
    Finding finding{
        "worker-died",
        Severity::error,
        fmt::format("{} in {} waits in {}, but the pool's workers die as they start, and it replaces "
                    "them for ever. {} have died, the last of {}",
                    wording::capitalized(wait.party.who), wording::place(run[wait.stack]),
                    wording::python_primitive(run[wait.stack]), failures, wording::exception(run, *last)),
        advice_on_start(run[last->stack]),
        {},
        {}};
    finding.blame(party(run, last->tid, "raised it here", last->stack));
    finding.add_victim(wait.party);
    return finding;
}

}  // namespace

Findings find_failing_workers(const Evidence& evidence) {
    if (evidence.run.exceptions.empty() || std::ranges::any_of(evidence.earlier, is_about_a_hang)) return {};
    for (const PoolWait& wait : waits_for_pools(evidence.run)) {
        if (std::optional<Finding> finding = explain(evidence.run, wait)) return {*finding};
    }
    return {};
}

}  // namespace gputrace
