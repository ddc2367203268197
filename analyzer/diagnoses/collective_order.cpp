// Ranks that wait for each other in different operations: two communicators used in opposite orders, or sends
// that all come before the receives.
#include <fmt/format.h>

#include <algorithm>

#include "analyzer/diagnoses/rank_findings.h"
#include "analyzer/model/graph.h"
#include "analyzer/model/wording.h"

namespace gputrace {
namespace {

template <class T, class Size>
void start_at_smallest(std::vector<T>& cycle, Size size) {
    // NOLINTNEXTLINE(modernize-use-ranges): Clang 14 cannot compile libstdc++'s subrange
    std::rotate(cycle.begin(), std::ranges::min_element(cycle, {}, size), cycle.end());
}

constexpr const char* kAdvice =
    "Issue operations in one order on all ranks, also across communicators. Put a send and the receive that "
    "it depends on between ncclGroupStart and ncclGroupEnd.";

bool is_stuck(const RankEvidence& evidence, const Holdup::Waiter& waiter) {
    return evidence.activity.has_waited_long(waiter.member->peer) || has_given_up(evidence.run, waiter);
}

Finding conclude(const RankEvidence& evidence, const std::vector<std::string>& clauses,
                 const RankParties& parties, const std::vector<Peer>& peers) {
    constexpr size_t kMostClauses = 3;
    Finding finding{"collective-order", Severity::error, "Ranks wait for each other: ", kAdvice, {}, {}};
    for (size_t i = 0; i < std::min(clauses.size(), kMostClauses); ++i)
        finding.summary += (i == 0 ? "" : "; ") + clauses[i];
    if (clauses.size() > kMostClauses)
        finding.summary += fmt::format("; and so on, in a cycle of {}", clauses.size());
    finding.summary += ".";
    parties.blame_in(finding);
    retell_symptoms(evidence, peers, finding);
    return finding;
}

// Each host waits for its first operation, and so never issues the one that the others are in.
std::optional<Finding> find_cycle_of_hosts(const RankEvidence& evidence) {
    const size_t count = evidence.holdups.size();
    Graph graph(count + evidence.run.ranks.all.size());
    for (size_t i = 0; i < count; ++i) {
        for (const Holdup::Absentee& absentee : evidence.holdups[i].holdup->absent) {
            if (absentee.peer.rank) graph[i].push_back(count + size_t(*absentee.peer.rank));
        }
        for (const Holdup::Waiter& waiter : evidence.holdups[i].waiters) {
            const std::optional<int> rank = waiter.member->peer.rank;
            if (rank && is_stuck(evidence, waiter)) graph[count + size_t(*rank)].push_back(i);
        }
    }
    const auto components = cyclic_components(graph);
    if (components.empty()) return std::nullopt;
    std::vector<const LiveHoldup*> cycle;
    for (const size_t node : shortest_cycle(graph, components[0][0])) {
        if (node < count) cycle.push_back(&evidence.holdups[node]);
    }
    // The minority first.
    start_at_smallest(cycle, [](const LiveHoldup* one) { return one->waiters.size(); });
    std::vector<std::string> clauses;
    std::vector<Peer> peers;
    RankParties parties(evidence.run);
    for (const LiveHoldup* holdup : cycle) {
        clauses.push_back(say_waiting(evidence, *holdup));
        add_waiters(evidence, *holdup, parties);
        std::ranges::copy(holdup->peers(), std::back_inserter(peers));
    }
    return conclude(evidence, clauses, parties, peers);
}

// All ranks have issued everything, but a device runs its launches in order. An operation cannot end before
// the launch that precedes it on each of its ranks has, and a launch not before its operations have.
class LaunchOrder {
public:
    // Frameworks chain their streams with events, so that order across streams often binds too.
    LaunchOrder(const RankEvidence& evidence, bool is_across_streams) : evidence_(evidence) {
        std::map<std::tuple<ProcessId, int, uint64_t>, std::vector<Issued>> queues;
        for (const Communicator& communicator : evidence.run.ranks.collectives->communicators) {
            if (communicator.is_superseded || !communicator.is_comparable()) continue;
            for (const auto& entry : communicator.members) {
                const Member& member = entry.second;
                if (!evidence.activity.may_wait_for_ranks(member.peer) ||
                    !is_stuck(evidence, {&member, member.last_call()}))
                    continue;
                const auto add = [&](const Channel& channel, int from, int to) {
                    for (const CollectiveCall& call : channel.calls) {
                        const auto node =
                            operations_.try_emplace({&communicator, from, to, call.position}, graph_.size());
                        if (node.second) graph_.emplace_back();
                        queues[{member.process, member.device, is_across_streams ? 0 : call.stream}]
                            .push_back({&communicator, &member, &call, node.first->second});
                    }
                };
                add(member.collectives, -1, -1);
                if (!communicator.are_ranks_known) continue;
                for (const auto& sends : member.sends) add(sends.second, entry.first, sends.first);
                for (const auto& receives : member.receives)
                    add(receives.second, receives.first, entry.first);
            }
        }
        first_launch_ = graph_.size();
        for (auto& entry : queues) add_queue(std::move(entry.second));
    }

    std::optional<Finding> find_cycle() const {
        const auto components = cyclic_components(graph_);
        if (components.empty()) return std::nullopt;
        std::vector<size_t> cycle = shortest_cycle(graph_, std::ranges::min(components)[0]);
        std::erase_if(cycle, [&](size_t node) { return node >= first_launch_; });
        struct Link {
            std::string clause;
            std::vector<Peer> peers;
        };
        std::vector<Link> links;
        RankParties parties(evidence_.run);
        for (size_t i = 0; i < cycle.size(); ++i) {
            Link& link = links.emplace_back();
            link.clause = describe(cycle[(i + 1) % cycle.size()], cycle[i], link.peers, parties);
        }
        start_at_smallest(links, [](const Link& link) { return link.peers.size(); });
        std::vector<std::string> clauses;
        std::vector<Peer> peers;
        for (const Link& link : links) {
            clauses.push_back(link.clause);
            std::ranges::copy(link.peers, std::back_inserter(peers));
        }
        return conclude(evidence_, clauses, parties, peers);
    }

private:
    struct Issued {
        const Communicator* communicator;
        const Member* member;
        const CollectiveCall* call;
        size_t node;
    };

    void add_queue(std::vector<Issued> queue) {
        std::ranges::stable_sort(queue, {}, [](const Issued& issued) { return issued.call->batch; });
        std::optional<size_t> previous;
        for (size_t i = 0; i < queue.size(); ++i) {
            if (i == 0 || queue[i].call->batch != queue[i - 1].call->batch) {
                if (i != 0) previous = graph_.size() - 1;
                graph_.emplace_back();
                launches_.emplace_back();
            }
            graph_.back().push_back(queue[i].node);
            launches_.back().push_back(queue[i]);
            if (previous) graph_[queue[i].node].push_back(*previous);
        }
    }

    // About the ranks that launched `earlier` just before `later`.
    std::string describe(size_t earlier, size_t later, std::vector<Peer>& peers, RankParties& parties) const {
        const Run& run = evidence_.run;
        std::string text;
        for (const size_t launch : graph_[later]) {
            const std::vector<Issued>& before = launches_[launch - first_launch_];
            const std::vector<Issued>& after = launches_[launch - first_launch_ + 1];
            const auto first = std::ranges::find(before, earlier, &Issued::node);
            if (first == before.end()) continue;
            const Issued& second = *std::ranges::find(after, later, &Issued::node);
            const std::string own = wording::call(run, *first->communicator, first->call);
            const std::string other = wording::call(run, *second.communicator, second.call);
            if (text.empty())
                text = fmt::format("issued {} in {} before {}", own, wording::place(run[first->call->stack]),
                                   other);
            peers.push_back(first->member->peer);
            parties.add(first->member->peer, fmt::format("issued {} here, before {}", own, other),
                        first->call->stack);
        }
        return wording::ranks(run, peers).name + " " + text;
    }

    const RankEvidence& evidence_;
    Graph graph_;  // operations, and then launches
    size_t first_launch_ = 0;
    std::map<std::tuple<const Communicator*, int, int, uint64_t>, size_t> operations_;
    std::vector<std::vector<Issued>> launches_;
};

}  // namespace

std::optional<Finding> find_crossed_orders(const RankEvidence& evidence) {
    std::optional<Finding> finding = find_cycle_of_hosts(evidence);
    if (!finding) finding = LaunchOrder(evidence, false).find_cycle();
    if (!finding && !is_alarming(evidence.earlier)) finding = LaunchOrder(evidence, true).find_cycle();
    return finding;
}

}  // namespace gputrace
