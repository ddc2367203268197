// All ranks are creating a communicator, but not the same one: their ids or their sizes differ.
#include <fmt/format.h>

#include <algorithm>
#include <set>

#include "analyzer/diagnoses/rank_findings.h"
#include "analyzer/model/wording.h"

namespace gputrace {

std::optional<Finding> find_mismatched_creations(const RankEvidence& evidence) {
    const Run& run = evidence.run;
    std::map<int, std::vector<Peer>> by_size;
    std::set<int> numbers;  // in their communicators
    std::vector<Peer> all;
    size_t communicators = 0;
    RankParties parties(run);
    for (const LiveHoldup& live : evidence.holdups) {
        const Communicator& communicator = *live.holdup->communicator;
        if (live.waiters[0].call != nullptr) continue;
        ++communicators;
        for (const auto& [number, member] : communicator.members) {
            if (!numbers.insert(number).second || !evidence.activity.has_waited_long(member.peer))
                return std::nullopt;
            by_size[communicator.size].push_back(all.emplace_back(member.peer));
            parties.add_apart(member.peer, "waits in " + wording::call(run, communicator, nullptr),
                              member.creation_stack);
        }
    }
    // Otherwise they may be creating subgroups, or waiting for ranks that the trace lacks.
    const auto is_elsewhere = [&](const Rank& rank) {
        return rank.process && std::ranges::count(all, std::optional(rank.number), &Peer::rank) == 0;
    };
    if (communicators < 2 || std::ranges::any_of(run.ranks.all, is_elsewhere) ||
        std::ssize(numbers) < by_size.begin()->first)
        return std::nullopt;
    Finding finding{"collective-mismatch", Severity::error, "", "", {}, {}};
    const std::string place = wording::place(run[evidence.holdups[0].waiters[0].stack()]);
    if (by_size.size() == 1) {
        finding.summary =
            fmt::format("{} wait in the creation of a communicator in {}, but with {} different ids.",
                        wording::capitalized(wording::ranks(run, all).name), place, communicators);
        finding.advice =
            "Call ncclGetUniqueId on one rank, and send that id to the others. Create several "
            "communicators in one order on all ranks.";
    } else {
        std::vector<std::string> clauses;
        clauses.reserve(by_size.size());
        for (const auto& [size, peers] : by_size)
            clauses.push_back(fmt::format("{} asked for {}", wording::ranks(run, peers).name, size));
        finding.summary = fmt::format("Ranks disagree on how many a communicator is to have, in {}: {}.",
                                      place, wording::listed(clauses));
        finding.advice = "Give every rank the same world size.";
    }
    parties.blame_in(finding);
    retell_symptoms(evidence, all, finding);
    return finding;
}

}  // namespace gputrace
