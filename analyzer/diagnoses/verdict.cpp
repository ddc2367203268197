#include <algorithm>
#include <set>

#include "analyzer/diagnoses/diagnoses.h"

namespace gputrace {
namespace {

// Among findings of one severity, this is the order.
constexpr Findings (*kDiagnoses[])(const Evidence&) = {
    find_sticky_errors,
    find_memory_exhaustion,
    find_cuda_after_fork,
    find_exhausted_limits,
    find_deadlocks,
    find_abandoned_locks,
    find_crash,
    find_uncaught_exceptions,
    find_rank_faults,
    describe_unfinished_job,
    find_lock_order_inversions,
    find_leaks,
    find_stray_contexts,
    find_blocking_with_gil,
};

void add(Findings& findings, Findings found) {
    std::set<size_t> retold;
    for (const Finding& finding : found) retold.insert(finding.retells.begin(), finding.retells.end());
    // It takes the place of the first that it retells.
    const auto place = ptrdiff_t(retold.empty() ? findings.size() : *retold.begin());
    for (auto index = retold.rbegin(); index != retold.rend(); ++index)
        findings.erase(findings.begin() + ptrdiff_t(*index));
    findings.insert(findings.begin() + place, std::move_iterator(found.begin()),
                    std::move_iterator(found.end()));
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

Findings verdict(const Run& run) {
    const WaitGraph waits(run);
    const std::vector<Timeline> timelines = timelines_of(run);
    Findings findings;
    for (const auto diagnose : kDiagnoses) add(findings, diagnose({run, waits, timelines, findings}));
    attribute_to_profiler(run, findings);
    std::ranges::stable_sort(findings, {}, &Finding::severity);
    return findings;
}

bool is_alarming(const Findings& findings) {
    return std::ranges::any_of(findings,
                               [](const Finding& finding) { return finding.severity != Severity::note; });
}

}  // namespace gputrace
