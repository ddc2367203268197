#include "analyzer/diagnoses/bygones.h"

#include <algorithm>
#include <span>
#include <utility>

#include "analyzer/diagnoses/first_failure.h"
#include "analyzer/diagnoses/hangs.h"

namespace gputrace {
namespace {

using namespace std::chrono_literals;

Time end_of_work(const Evidence& evidence) {
    const Run& run = evidence.run;
    if (run.stall) return run.stall->since;
    Time since = Time::min();
    for (const ThreadId id : evidence.line.threads()) {
        if (is_seen_stuck(run[id]) && !awaits(run, id, Awaited::child))
            since = std::max(since, run[id].sighting->since);
    }
    return since != Time::min() ? since : run.ending().time;
}

// A parent may look at its children's statuses only when all are done.
bool is_reported_late(const Run& run, const Process& child) {
    const Exception* fatal = exception_that_ended(run, run.last_image(*child.parent));
    const auto has_failed_since = [&](const Process& other) {
        return other.parent == child.parent && other.started > child.ending.time &&
               (has_failed(other.ending) || other.ending.kind == Ending::Kind::killed);
    };
    return fatal != nullptr && (tells_of_a_failed_child(*fatal) || tells_of_a_loss(*fatal, child)) &&
           std::ranges::none_of(run.processes, has_failed_since);
}

bool is_bygone(const Evidence& evidence, ProcessId id, Severity severity) {
    const Run& run = evidence.run;
    const Process& process = run[id];
    return process.parent && process.ending.is_over() &&
           process.reaped.value_or(process.ending.time) < end_of_work(evidence) - 10s &&
           std::ranges::count(run.ranks.all, id, &Rank::process) == 0 && !is_reported_late(run, process) &&
           (severity == Severity::warning || (run.stall && process.reaped) || was_tolerated(run, id));
}

// A party can stand for threads of several processes.
bool is_bygone(const Evidence& evidence, const Party& party, Severity severity) {
    const auto is_among_them = [&](const Thread& thread) {
        return std::ranges::count(party.other_tids, thread.tid) != 0;
    };
    return party.process && is_bygone(evidence, *party.process, severity) &&
           std::ranges::none_of(evidence.run.threads, [&](const Thread& thread) {
               return is_among_them(thread) && !is_bygone(evidence, thread.process, severity);
           });
}

}  // namespace

void hold_back_bygones(const Evidence& evidence, Findings& findings) {
    for (Finding& finding : findings) {
        const bool is_of_an_end = finding.kind == "crash" || finding.kind == "out-of-memory" ||
                                  finding.kind == "cuda-error" || finding.kind == "limit-exhausted" ||
                                  finding.kind == "oom-killed" || finding.kind == "cuda-after-fork";
        const std::vector<Party>& failed =
            finding.kind == "crash" || finding.victims.empty() ? finding.culprits : finding.victims;
        if (is_of_an_end && finding.severity != Severity::note && !failed.empty() &&
            std::ranges::all_of(
                failed, [&](const Party& party) { return is_bygone(evidence, party, finding.severity); }))
            hold_back(finding);
    }
}

void hold_back(Finding& finding) { finding.held_back = std::exchange(finding.severity, Severity::note); }

void restore_bygones(const Run& run, Findings& findings) {
    const auto first = std::stable_partition(findings.begin(), findings.end(),
                                             [](const Finding& one) { return !one.held_back; });
    const bool is_past = is_alarming(findings) || (run.ending().is_clean() && !run.ranks.source.empty());
    for (Finding& finding : std::span(first, findings.end())) {
        finding.severity = *std::exchange(finding.held_back, std::nullopt);
        if (!is_past || finding.severity != Severity::error) continue;
        finding.severity = Severity::warning;
        finding.add_sentence("The job went on after that.");
    }
}

}  // namespace gputrace
