#include <algorithm>
#include <set>

#include "analyzer/diagnoses/bygones.h"
#include "analyzer/diagnoses/hangs.h"

namespace gputrace {
namespace {

using Diagnosis = Findings (*)(const Evidence&);

// Among findings of one severity, this is the order.
constexpr Diagnosis kFailures[] = {
    find_sticky_errors,    find_memory_exhaustion,    find_cuda_after_fork,
    find_exhausted_limits, find_stuck_handlers,       find_deadlocks,
    find_abandoned_locks,  find_threads_lost_in_fork, find_crash,
};
constexpr Diagnosis kCausesOfTheEnd[] = {
    find_failing_workers,
    find_broken_pool,
    find_dead_worker,
    find_unusable_lock,
    find_reentry,
    find_destroyed_condition,
    find_leaked_lock,
    find_dead_signaller,
    find_awaited_failed_task,
    find_missing_signal,
    find_dropped_item,
    find_leaked_places,
    find_signaller_locked_out,
    find_survived_signal,
    find_stuck_tasks,
    find_unserved_connection,
    find_blocked_event_loop,
    find_long_dead_signaller,  // after those, which have more to go on
    find_blocked_exit,
    find_full_pipe,
    find_kept_file_lock,
    find_empty_pipe,  // after those, since idle workers wait to read all the time
    find_starved_consumer,
    find_stranded_requests,
    find_endless_timers,
    find_polling_script,
    find_compilations,
    find_killed_worker,
    find_uncaught_exceptions,
    find_rank_faults,
    find_failed_calls,
    find_first_failure,
    find_fruitless_loop,
    find_standstill,
    find_stuck_pool_task,
    find_fatal_signal,
    find_failure_that_lingers,
    describe_unfinished_job,
    describe_failing_exit,
};
constexpr Diagnosis kOthers[] = {
    describe_failed_tasks,    describe_past_stalls, find_lock_order_inversions, find_leaks,
    describe_resident_growth, find_stray_contexts,  find_blocking_with_gil,
};

void add(Findings& findings, Findings found) {
    std::set<size_t, std::greater<>> retold;
    for (const Finding& finding : found) retold.insert(finding.retells.begin(), finding.retells.end());
    // It takes the place of the first that it retells.
    const auto place = ptrdiff_t(retold.empty() ? findings.size() : *retold.rbegin());
    for (const size_t index : retold) findings.erase(findings.begin() + ptrdiff_t(index));
    findings.insert(findings.begin() + place, std::move_iterator(found.begin()),
                    std::move_iterator(found.end()));
}

// A watchdog's abort, or the exception of a timeout, is only how a hang ended.
void put_hang_before_its_end(const Run& run, Findings& findings) {
    if (std::ranges::none_of(findings, is_about_a_hang)) return;
    for (Finding& finding : findings) {
        const auto was_hanging = [&](const Party& party) {
            const std::optional<ThreadId> main =
                party.process ? run[*party.process].main_thread : std::nullopt;
            return main && run[*main].sighting && run.stall;
        };
        if (finding.kind == "crash" && !finding.accounts_for_stall &&
            std::ranges::any_of(finding.culprits, was_hanging))
            finding.severity = Severity::note;
    }
}

}  // namespace

std::vector<const Failure*> failures_of_kind(const Run& run, FailureKind kind) {
    std::vector<const Failure*> failures;
    for (const Failure& failure : run.failures) {
        if (failure.kind == kind) failures.push_back(&failure);
    }
    std::ranges::stable_sort(failures, {}, &Failure::time);
    return failures;
}

Findings verdict(const Run& run, Scope scope) {
    const WaitGraph waits(run);
    const MainLine line(run, waits);
    const std::vector<Timeline> timelines = timelines_of(run);
    Findings findings;
    const Evidence evidence{run, waits, line, timelines, findings, scope};
    for (const Diagnosis diagnose : kFailures) add(findings, diagnose(evidence));
    hold_back_bygones(evidence, findings);
    for (const Diagnosis diagnose : kCausesOfTheEnd) add(findings, diagnose(evidence));
    restore_bygones(run, findings);
    for (const Diagnosis diagnose : kOthers) add(findings, diagnose(evidence));
    add_the_awaited(evidence, findings);
    add_clients_of_managers(evidence, findings);
    add_antecedents(run, findings);
    add_failed_calls(run, timelines, findings);
    attribute_to_profiler(run, findings);
    put_hang_before_its_end(run, findings);
    std::ranges::stable_sort(findings, {}, &Finding::severity);
    return findings;
}

bool is_alarming(const Findings& findings) {
    return std::ranges::any_of(findings,
                               [](const Finding& finding) { return finding.severity != Severity::note; });
}

}  // namespace gputrace
