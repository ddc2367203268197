// Locks taken in orders that could deadlock, though they did not in this run.
#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <set>

#include "analyzer/diagnoses/diagnoses.h"
#include "analyzer/model/lock_graph.h"
#include "analyzer/model/wording.h"
#include "analyzer/symbols/source_code.h"

namespace gputrace {
namespace {

bool is_inside_nvidia(const Run& run, const OrderStep& step) {
    return std::ranges::all_of(std::array{step.held->stack, step.fact->taken.stack}, [&](StackRef stack) {
        return !run[stack].frames.empty() && run[stack].frames[0].is_in_nvidia_library();
    });
}

// A Condition's, or an ExitStack's.
bool enters_for_its_caller(const Frame& frame) {
    return (frame.function == "__enter__" && frame.is_in("/threading.py")) ||
           (frame.function == "enter_context" && frame.is_in("/contextlib.py"));
}

bool is_inside_python_library(const Run& run, const OrderStep& step) {
    const auto is_library_s = [&](const LockUse& use) {
        const std::vector<Frame>& frames = run[use.stack].frames;
        const auto taker = std::ranges::find_if(
            frames, [](const Frame& frame) { return frame.is_python && !enters_for_its_caller(frame); });
        return may_be_signal(use.kind) && taker != frames.end() && taker->is_in_library() &&
               !taker->file.ends_with("/synchronize.py");
    };
    return is_library_s(*step.held) && is_library_s(step.fact->taken);
}

// Where frees go unseen, a lock on the heap may be two that had one address.
bool may_be_two_locks(const Run& run, const OrderStep& step) {
    const LockUse& lock = *step.held;
    return !run[step.fact->process].knows_all_lock_ends && !may_be_signal(lock.kind) &&
           !lock.id.is_shared() && !run.names->variable(step.fact->process, lock.address);
}

// It makes semaphores, and each has one place.
bool makes_only_gates(const std::string& file) {
    constexpr std::string_view kMaking = "Semaphore(";
    bool makes_one = false;
    for (const std::string& line : symbols::lines_if_source(file)) {
        for (size_t at = line.find(kMaking); at != line.npos; at = line.find(kMaking, at + 1)) {
            const std::string_view size = std::string_view(line).substr(at + kMaking.size());
            if (!size.starts_with(')') && !size.starts_with("1)") && !size.starts_with("value=1)"))
                return false;
            makes_one = true;
        }
    }
    return makes_one;
}

// A threading.Semaphore has no holder, and its size is not recorded. But each thread's takes of it are.
bool may_be_gated_by_a_semaphore(const Run& run, const OrderCycle& cycle) {
    const auto leads_to = [&](const Places& places, const OrderStep& step) {
        return places.tid == step.fact->tid && places.stack.process == step.fact->process &&
               is_taken_on_the_way(run[places.stack], run[step.held->stack]);
    };
    return std::ranges::any_of(run.watch.places, [&](const Places& first) {
        const auto has_taken_it = [&](const OrderStep& step) {
            return std::ranges::any_of(run.watch.places, [&](const Places& places) {
                return places.object == first.object && leads_to(places, step);
            });
        };
        return leads_to(first, cycle.steps[0]) &&
               wording::python_primitive(run[first.stack]) == "threading.Semaphore.acquire" &&
               std::ranges::all_of(cycle.steps, has_taken_it) &&
               makes_only_gates(run[first.stack].call_site()->file);
    });
}

// The locks that deadlocked threads wait for, by process and address: a wait may have no better name.
std::set<std::pair<ProcessId, uint64_t>> deadlocked_locks(const Evidence& evidence) {
    std::set<std::pair<ProcessId, uint64_t>> locks;
    for (const std::vector<ThreadId>& members : evidence.waits.deadlocks()) {
        for (const ThreadId member : members) {
            locks.emplace(evidence.run[member].process, evidence.run[member].wait->lock.address);
        }
    }
    return locks;
}

Finding explain(const Run& run, const OrderCycle& cycle) {
    Finding finding;
    std::vector<std::string> orders;
    for (const OrderStep& step : cycle.steps) {
        const OrderFact& fact = *step.fact;
        const std::string taken = wording::lock_in_mode(run, fact.taken);
        const std::string held = wording::lock_in_mode(run, *step.held);
        orders.push_back(
            fmt::format("{} takes {} while holding {}", wording::place(run[fact.taken.stack]), taken, held));
        const Party taker = party(
            run, fact.tid,
            fmt::format("took {}, holding {} since {}", taken, held, wording::place(run[step.held->stack])),
            fact.taken.stack);
        if (!finding.blame(taker)) finding.add_victim(taker);
    }
    for (const OrderStep& step : cycle.steps) {
        if (is_taken_on_the_way(run[step.held->stack], run[step.fact->taken.stack])) continue;
        finding.blame(party(run, step.fact->tid,
                            fmt::format("took {} here", wording::lock_in_mode(run, *step.held)),
                            step.held->stack));
    }
    finding.kind = cycle.is_one_thread ? "inconsistent-lock-order" : "lock-order-inversion";
    finding.summary = fmt::format("{}: {}.",
                                  cycle.is_one_thread ? "Inconsistent lock order in one thread"
                                                      : "Possible deadlock, by lock-order inversion",
                                  wording::listed(orders));
    finding.advice = "Take these locks in one order everywhere.";

    if (cycle.is_one_thread) {
        finding.advice = "It can deadlock once two threads run this code. " + finding.advice;
    } else if (std::ranges::all_of(cycle.steps,
                                   [&](const OrderStep& step) { return is_inside_nvidia(run, step); })) {
        finding.advice =
            "This is inside NVIDIA's libraries, which may guard it in ways that cannot be seen from outside.";
    } else if (std::ranges::all_of(
                   cycle.steps, [&](const OrderStep& step) { return is_inside_python_library(run, step); })) {
        finding.advice = "This is inside Python libraries, whose own protocols may well rule it out.";
    } else if (std::ranges::any_of(cycle.steps,
                                   [&](const OrderStep& step) { return may_be_two_locks(run, step); })) {
        finding.advice =
            "This program's allocator hides frees, so two locks that had one address may have been taken for "
            "one. Run it with the system's malloc to be sure.";
    } else if (may_be_gated_by_a_semaphore(run, cycle)) {
        finding.advice =
            "Each of these threads first takes a threading.Semaphore. If that has one place, it is safe.";
    } else {
        finding.severity = Severity::warning;
    }
    return finding;
}

}  // namespace

Findings find_lock_order_inversions(const Evidence& evidence) {
    const LockGraph graph(evidence.run);
    const LockGraph::Search search = graph.find_possible_deadlocks();
    const auto deadlocked = deadlocked_locks(evidence);
    Findings findings;
    for (const OrderCycle& cycle : search.cycles) {
        const bool has_happened = std::ranges::all_of(cycle.steps, [&](const OrderStep& step) {
            return deadlocked.contains({step.fact->process, step.fact->taken.address});
        });
        // Nothing that the user could act on, and PyTorch's own storages have one.
        const bool is_library_s_habit =
            cycle.is_one_thread && std::ranges::all_of(cycle.steps, [&](const OrderStep& step) {
                return is_inside_python_library(evidence.run, step);
            });
        if (!has_happened && !is_library_s_habit) add_or_merge(findings, explain(evidence.run, cycle));
    }
    if (!search.is_exhaustive) {
        findings.push_back(
            {"lock-graph-too-dense",
             Severity::note,
             "The lock-order graph has too many cycles to check them all; the shortest were checked.",
             "`gputrace locks` shows the graph.",
             {},
             {}});
    }
    return findings;
}

}  // namespace gputrace
