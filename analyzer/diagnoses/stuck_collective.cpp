// Ranks wait in an operation that every recorded rank has entered. Then one has died in it, or the trace
// lacks the rank that did not come, or the fault is below NCCL.
#include <fmt/format.h>

#include <algorithm>

#include "analyzer/diagnoses/rank_findings.h"
#include "analyzer/model/stack_kinds.h"
#include "analyzer/model/wording.h"

namespace gputrace {
namespace {

// The communicator that was used last by those that wait, since only its operation can still be running.
std::optional<Holdup> last_operation(const RankEvidence& evidence) {
    const Holdup* unexplained = nullptr;
    const auto is_stalled = [&](const Peer& peer) { return evidence.activity.is_stalled(peer); };
    for (const LiveHoldup& live : evidence.holdups) {
        if (!live.holdup->absent.empty()) continue;
        // Subgroups do not all come to a stop at one time.
        if (std::ranges::any_of(live.peers(), is_stalled)) return *live.holdup;
        if (unexplained == nullptr) unexplained = live.holdup;
    }
    if (unexplained != nullptr) return *unexplained;
    const Communicator* chosen = nullptr;
    Time latest = Time::min();
    for (const Communicator& communicator : evidence.run.ranks.collectives->communicators) {
        if (communicator.is_superseded || communicator.size < 2) continue;
        for (const auto& entry : communicator.members) {
            const Member& member = entry.second;
            const CollectiveCall* call = member.last_call();
            const Time time = call != nullptr ? call->time : member.created;
            const bool is_in_use = call != nullptr || member.state == CommunicatorState::creating;
            if (!is_in_use || time <= latest || !evidence.activity.may_wait_for_ranks(member.peer)) continue;
            latest = time;
            chosen = &communicator;
        }
    }
    if (chosen == nullptr) return std::nullopt;
    Holdup holdup{chosen, {}, {}, {}};
    for (const auto& entry : chosen->members)
        holdup.waiters.push_back({&entry.second, entry.second.last_call()});
    for (int rank = 0; rank < chosen->size; ++rank) {
        if (!chosen->members.contains(rank)) holdup.missing.push_back(rank);
    }
    return holdup;
}

bool is_on_device(const RankEvidence& evidence, const Holdup::Waiter& waiter) {
    const ThreadId thread = evidence.activity.thread(waiter.member->peer);
    const std::optional<Wait>& wait = evidence.run[thread].wait;
    const Stack& stack = evidence.run[stack_seen(evidence.run, thread)];
    return waiter.call == nullptr || (wait && wait->kind == WaitKind::device) ||
           !collective_call(stack).empty() || has_nvidia_frames(stack);
}

// Nothing says who is to join a subgroup. It can be any rank that is at work, if all have been recorded.
bool may_yet_come(const RankEvidence& evidence) {
    const std::vector<Rank>& ranks = evidence.run.ranks.all;
    return std::ranges::all_of(ranks, [](const Rank& rank) { return rank.thread.has_value(); }) &&
           std::ranges::any_of(ranks, [&](const Rank& rank) {
               return rank.state == RankState::working &&
                      !evidence.activity.is_stalled({rank.number, *rank.thread});
           });
}

}  // namespace

std::optional<Finding> find_stuck_collective(const RankEvidence& evidence) {
    const Run& run = evidence.run;
    const RankActivity& activity = evidence.activity;
    const std::optional<Holdup> holdup = last_operation(evidence);
    if (!holdup) return std::nullopt;
    LiveHoldup stuck{&*holdup, held_up(run, activity, *holdup)};
    std::erase_if(stuck.waiters, [&](const Holdup::Waiter& waiter) {
        return !has_given_up(run, waiter) &&
               (!activity.is_stalled(waiter.member->peer) || !is_on_device(evidence, waiter));
    });
    if (stuck.waiters.empty()) return std::nullopt;
    const std::vector<Peer> waiters = stuck.peers();
    std::vector<Peer> dead;
    for (const Holdup::Waiter& other : holdup->waiters) {
        const Peer& peer = other.member->peer;
        if (!activity.process(peer).ending.is_clean() && !has_given_up(run, other) &&
            activity.has_left(peer, waiters[0]))
            dead.push_back(peer);
    }

    if (dead.empty() && is_alarming(evidence.earlier) && !has_given_up(run, stuck.waiters[0]))
        return std::nullopt;

    Finding finding{
        "collective-stuck", Severity::error, wording::capitalized(say_waiting(evidence, stuck)), "", {}, {}};
    if (!dead.empty()) {
        finding.kind = "rank-absent";
        finding.advice = "Read that rank's own log; the timeouts of the other ranks are only its echo.";
        const Excuse excuse = explain_absence(evidence, dead, waiters[0], finding);
        finding.summary += fmt::format("; {} entered it, but never finished{}.",
                                       wording::ranks(run, dead).name, excuse.clause);
    } else if (!holdup->missing.empty() && may_yet_come(evidence)) {
        finding.kind = "rank-awaited";
        finding.severity = Severity::note;
        finding.accounts_for_stall = true;
        finding.summary += ", and other ranks are still at work.";
        finding.advice = "Nothing, unless they should have come by now.";
    } else if (!holdup->missing.empty()) {
        // While ranks still arrive, the launcher may not have started the rest yet.
        if (stuck.waiters.size() != holdup->waiters.size()) return std::nullopt;
        const wording::Subject who = wording::missing_ranks(run, *holdup->communicator, holdup->missing);
        evidence.put_down_to_missing_traces(finding);
        finding.summary += fmt::format(
            ", which every recorded rank has entered. The {} of {} {} missing, so what {} did is not known.",
            who("trace", "traces"), who.name, who("is", "are"), who("it", "they"));
        finding.advice =
            "Give `gputrace report` the folders of all hosts. If there is none for that rank, check that it "
            "was started, and that LD_PRELOAD and GPUTRACE_DIR reach it.";
        if (stuck.waiters[0].call == nullptr)
            finding.advice +=
                " A thread that creates the parts of several ranks must do so between ncclGroupStart and "
                "ncclGroupEnd.";
    } else if (stuck.waiters.size() == holdup->waiters.size()) {
        // A kernel that runs for long looks the same, until NCCL or a watchdog says otherwise.
        const auto failed =
            std::ranges::find_if(stuck.waiters, [](const auto& one) { return one.member->error != 0; });
        const bool has_failed = failed != stuck.waiters.end() || has_given_up(run, stuck.waiters[0]);
        finding.severity = has_failed ? Severity::error : Severity::warning;
        finding.summary += ", although all ranks have entered it alike.";
        if (failed != stuck.waiters.end()) {
            finding.summary +=
                fmt::format(" NCCL reported {} to {}.", wording::nccl_error(failed->member->error),
                            wording::ranks(run, {failed->member->peer}).name);
        }
        finding.advice =
            "The ranks agree in the operations that are kept, the last 512. Suspect the network, a GPU, or a "
            "kernel ahead of it that does not end: run with NCCL_DEBUG=INFO, and look for Xid errors in each "
            "host's dmesg.";
    } else {
        return std::nullopt;
    }
    RankParties victims(run);
    add_waiters(evidence, stuck, victims);
    victims.pity_in(finding);
    if (finding.severity == Severity::error) retell_symptoms(evidence, waiters, finding);
    return finding;
}

}  // namespace gputrace
