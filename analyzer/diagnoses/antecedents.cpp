// What happened just before a hang, and sent a thread or a rank to where it waits.
#include <fmt/format.h>

#include <algorithm>

#include "analyzer/diagnoses/hangs.h"
#include "analyzer/model/communicators.h"
#include "analyzer/model/wording.h"

namespace gputrace {
namespace {

// Python prints it only once the clean-up is over.
void add_pending_exception(const Run& run, Finding& finding) {
    std::vector<Party> parties = finding.culprits;
    if (!is_across_ranks(finding))
        parties.insert(parties.end(), finding.victims.begin(), finding.victims.end());
    for (Party& raiser : parties) {
        const auto thread = raiser.process ? run.thread_with(*raiser.process, raiser.tid) : std::nullopt;
        if (!thread || !is_seen_stuck(run[*thread]) || run[*thread].sighting->pending.empty()) continue;
        const PendingException& pending = run[*thread].sighting->pending[0];
        finding.add_sentence(
            fmt::format("{} got there while cleaning up after an exception that has not been printed: {}",
                        raiser.who, wording::exception(pending.type, pending.stack, pending.message)));
        raiser.role = "raised " + pending.type + " here";
        raiser.stack = pending.stack;
        // Other hangs have a fault of their own, which any way out of the block would meet.
        if (is_across_ranks(finding) || finding.kind == "standstill") {
            finding.advice =
                "Fix the cause of the exception. On the way out after one, do not wait for those "
                "who have not heard of it.";
            return finding.blame_first(std::move(raiser));
        }
        return finding.add_victim(std::move(raiser));
    }
}

// Such as a search for the batch size.
bool is_before_collectives(const Run& run, const Failure& failure) {
    if (run.ranks.collectives == nullptr) return false;
    for (const Communicator& communicator : run.ranks.collectives->communicators) {
        for (const auto& [number, member] : communicator.members) {
            const CollectiveCall* first = member.collectives.from(1);
            if (member.process == failure.stack.process && first != nullptr &&
                (first->position > 1 || first->time < failure.time))
                return false;
        }
    }
    return true;
}

// A rank that skips a batch for want of memory skips its collectives too.
void add_shortage(const Run& run, Finding& finding) {
    const auto is_of = [](const Failure* failure, const std::vector<Party>& parties) {
        return std::ranges::count(parties, std::optional(failure->stack.process), &Party::process) != 0;
    };
    const std::vector<const Failure*> failures = failures_of_kind(run, FailureKind::out_of_memory);
    // PyTorch's allocator retries by itself, and the program never knows.
    const auto skipped = std::ranges::find_if(failures, [&](const Failure* failure) {
        const bool is_retry =
            failure->call.starts_with("cu") &&
            std::ranges::any_of(run[failure->stack].frames, &Frame::is_in_pytorch_cuda_core);
        return !is_retry && !is_before_collectives(run, *failure) && is_of(failure, finding.culprits) &&
               !is_of(failure, finding.victims);
    });
    if (skipped == failures.end() || !finding.retells.empty()) return;
    const Party refused =
        party(run, (*skipped)->tid, "ran out of memory here, and went on", (*skipped)->stack);
    finding.add_sentence(
        fmt::format("process {} had run out of GPU memory in {} and gone on: if it skipped a step then, "
                    "it has been out of step since.",
                    refused.pid, wording::place_past_helpers(run, (*skipped)->stack)));
    finding.blame(refused);
}

void add_rank(const Run& run, Finding& finding) {
    if (run.ranks.source.empty() || finding.culprits.empty() || !finding.culprits[0].other_tids.empty())
        return;
    const Party& culprit = finding.culprits[0];
    const auto rank = std::ranges::find(run.ranks.all, culprit.process, &Rank::process);
    if (culprit.process && rank != run.ranks.all.end())
        finding.add_sentence(fmt::format("process {} is rank {}.", culprit.pid, rank->number));
}

}  // namespace

void add_antecedents(const Run& run, Findings& findings) {
    for (Finding& finding : findings) {
        if (is_about_a_hang(finding) || finding.kind == "killed" || finding.kind == "still-running")
            add_pending_exception(run, finding);
        if (finding.severity != Severity::error) continue;
        if (is_across_ranks(finding)) add_shortage(run, finding);
        if (finding.kind == "uncaught-exception" || finding.kind == "crash" || finding.kind == "worker-died")
            add_rank(run, finding);
    }
}

}  // namespace gputrace
