#include <algorithm>

#include "analyzer/diagnoses/diagnoses.h"

namespace gputrace {
namespace {

// Among findings of one severity, this is the order.
constexpr Findings (*kDiagnoses[])(const Evidence&) = {
    find_deadlocks,          find_abandoned_locks,       find_crash,
    describe_unfinished_job, find_lock_order_inversions, find_leaks,
};

}  // namespace

Findings verdict(const Run& run) {
    const WaitGraph waits(run);
    Findings findings;
    for (const auto diagnose : kDiagnoses) {
        Findings found = diagnose({run, waits, findings});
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
