// Faults between the ranks of a job. Every rank but the guilty one reports the timeout, so one finding runs
// from that symptom to its cause.
#include <algorithm>

#include "analyzer/diagnoses/rank_findings.h"

namespace gputrace {
namespace {

bool is_error(const Finding& finding) { return finding.severity == Severity::error; }

std::optional<Finding> find_hang(const RankEvidence& evidence) {
    if (evidence.run.ranks.collectives == nullptr) return find_odd_ranks(evidence);
    for (const auto diagnose : {find_mismatched_creations, find_absent_ranks, find_crossed_orders,
                                find_odd_ranks, find_stuck_collective}) {
        if (std::optional<Finding> finding = diagnose(evidence)) return finding;
    }
    return std::nullopt;
}

}  // namespace

Findings find_rank_faults(const Evidence& general) {
    const Run& run = general.run;
    if (run.ranks.all.empty()) return {};
    RankEvidence evidence{run, general.line, general.earlier, RankActivity(run), {}, general.scope};
    Findings findings;
    if (run.ranks.collectives != nullptr) {
        for (const Holdup& holdup : run.ranks.collectives->holdups) {
            std::vector<Holdup::Waiter> waiters = held_up(run, evidence.activity, holdup);
            if (!waiters.empty()) evidence.holdups.push_back({&holdup, std::move(waiters)});
        }
        findings = find_mismatches(evidence);
    }
    if (std::ranges::none_of(findings, is_error)) {
        std::optional<Finding> hang = find_hang(evidence);
        if (hang && (hang->severity != Severity::note || !is_alarming(general.earlier)))
            findings.push_back(std::move(*hang));
    }
    if (std::optional<Finding> straggler = find_straggler(evidence))
        findings.push_back(std::move(*straggler));
    return findings;
}

}  // namespace gputrace
