// Ranks issued different things at one position of a communicator. NCCL does not check that: it hangs, or
// mixes up their data. The minority is to blame.
#include <fmt/format.h>

#include <algorithm>

#include "analyzer/diagnoses/rank_findings.h"
#include "analyzer/model/wording.h"

namespace gputrace {
namespace {

struct Issuer {
    const Member* member;
    const CollectiveCall* call;
};
using Camp = std::vector<Issuer>;

// What must be equal in all ranks. Where nothing is reduced, the types only measure bytes.
auto terms_of(const CollectiveCall& call) {
    const bool reduces = call.operation == Operation::all_reduce || call.operation == Operation::reduce ||
                         call.operation == Operation::reduce_scatter;
    return std::tuple(call.operation, wording::bytes_of(call), reduces ? call.type : 0, call.reduction,
                      call.peer);
}

// Largest first.
std::vector<Camp> first_disagreement(const Communicator& communicator) {
    std::map<uint64_t, const CollectiveCall*> first_seen;
    uint64_t position = UINT64_MAX;
    for (const auto& entry : communicator.members) {
        for (const CollectiveCall& call : entry.second.collectives.calls) {
            if (call.position >= position) break;
            if (terms_of(*first_seen.emplace(call.position, &call).first->second) != terms_of(call))
                position = call.position;
        }
    }
    if (position == UINT64_MAX) return {};
    std::map<decltype(terms_of({})), Camp> by_terms;
    for (const auto& entry : communicator.members) {
        const CollectiveCall* call = entry.second.collectives.from(position);
        if (call != nullptr && call->position == position)
            by_terms[terms_of(*call)].push_back({&entry.second, call});
    }
    std::vector<Camp> camps;
    camps.reserve(by_terms.size());
    for (auto& entry : by_terms) camps.push_back(std::move(entry.second));
    std::ranges::stable_sort(camps, std::greater(), &Camp::size);
    return camps;
}

std::vector<Camp> unequal_send_and_receive(const Communicator& communicator) {
    for (const auto& [rank, sender] : communicator.members) {
        for (const auto& [peer, sends] : sender.sends) {
            const auto receiver = communicator.members.find(peer);
            if (receiver == communicator.members.end() || !receiver->second.receives.contains(rank)) continue;
            for (const CollectiveCall& send : sends.calls) {
                const CollectiveCall* receive = receiver->second.receives.at(rank).from(send.position);
                if (receive != nullptr && receive->position == send.position &&
                    wording::bytes_of(*receive) != wording::bytes_of(send))
                    return {{{&sender, &send}}, {{&receiver->second, receive}}};
            }
        }
    }
    return {};
}

Finding explain(const RankEvidence& evidence, const Communicator& communicator,
                const std::vector<Camp>& camps) {
    const Run& run = evidence.run;
    const bool has_majority = camps[0].size() > camps[1].size();
    RankParties culprits(run);
    RankParties victims(run);
    std::vector<std::string> clauses;
    std::vector<Peer> all;
    for (auto camp = camps.rbegin(); camp != camps.rend(); ++camp) {
        const bool is_majority = has_majority && &*camp == camps.data();
        const std::string role = "issued " + wording::shape(*camp->front().call);
        std::vector<Peer> peers;
        for (const Issuer& issuer : *camp) {
            peers.push_back(issuer.member->peer);
            (is_majority ? victims : culprits).add_apart(issuer.member->peer, role, issuer.call->stack);
        }
        all.insert(all.end(), peers.begin(), peers.end());
        if (clauses.size() < 2 || &*camp == camps.data()) {
            clauses.push_back(fmt::format("{} {} in {}", wording::ranks(run, peers).name, role,
                                          wording::place(run[camp->front().call->stack])));
        }
    }
    const CollectiveCall& call = *camps[0][0].call;
    const bool went_on = communicator.is_superseded || std::ranges::all_of(all, [&](const Peer& peer) {
                             return evidence.activity.process(peer).ending.is_clean();
                         });
    const std::string majority = clauses.back();
    clauses.pop_back();
    Finding finding;
    finding.kind = "collective-mismatch";
    finding.severity = went_on ? Severity::warning : Severity::error;
    finding.summary = fmt::format(
        "Ranks disagree at {} {}{}: {}, but {}.", call.is_point_to_point() ? "message" : "collective",
        wording::position(call.position), communicator.name.empty() ? "" : " of " + communicator.name,
        wording::listed(clauses), majority);
    finding.advice =
        "All ranks must issue the same collectives in the same order, with equal counts and types. Look for "
        "a branch or a shape that depends on the rank or its data; a call that one rank skipped earlier "
        "shows here too.";
    culprits.blame_in(finding);
    victims.pity_in(finding);
    if (!went_on) retell_symptoms(evidence, all, finding);
    return finding;
}

}  // namespace

Findings find_mismatches(const RankEvidence& evidence) {
    Findings findings;
    for (const Communicator& communicator : evidence.run.ranks.collectives->communicators) {
        if (!communicator.is_comparable()) continue;
        std::vector<Camp> camps = first_disagreement(communicator);
        if (camps.empty() && communicator.are_ranks_known) camps = unequal_send_and_receive(communicator);
        if (camps.size() > 1) add_or_merge(findings, explain(evidence, communicator, camps));
    }
    return findings;
}

}  // namespace gputrace
