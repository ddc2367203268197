#include <algorithm>

#include "analyzer/diagnoses/diagnoses.h"

namespace gputrace {
namespace {

// Among findings of one severity, this is the order.
constexpr Findings (*kDiagnoses[])(const Evidence&) = {
    find_sticky_errors,         find_memory_exhaustion,
    find_cuda_after_fork,       find_deadlocks,
    find_abandoned_locks,       find_crash,
    find_uncaught_exceptions,   describe_unfinished_job,
    find_lock_order_inversions, find_leaks,
    find_stray_contexts,        find_blocking_with_gil,
};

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
    for (const auto diagnose : kDiagnoses) {
        Findings found = diagnose({run, waits, timelines, findings});
        std::ranges::move(found, std::back_inserter(findings));
    }
    std::ranges::stable_sort(findings, {}, &Finding::severity);
    return findings;
}

bool is_alarming(const Findings& findings) {
    return std::ranges::any_of(findings,
                               [](const Finding& finding) { return finding.severity != Severity::note; });
}

}  // namespace gputrace
