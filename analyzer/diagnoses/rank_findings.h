// The parts of the diagnosis across ranks, which ranks.cpp tries in turn, and what they share.
#pragma once

#include <optional>
#include <vector>

#include "analyzer/diagnoses/diagnoses.h"
#include "analyzer/model/holdups.h"
#include "analyzer/model/rank_wording.h"

namespace gputrace {

// A holdup that someone is still in.
struct LiveHoldup {
    const Holdup* holdup;
    std::vector<Holdup::Waiter> waiters;

    std::vector<Peer> peers() const;
};

struct RankEvidence {
    const Run& run;
    const MainLine& line;
    const Findings& earlier;
    RankActivity activity;
    std::vector<LiveHoldup> holdups;
    Scope scope;

    // The ranks of one host wait whenever another host writes a checkpoint.
    void put_down_to_missing_traces(Finding& finding) const {
        finding.kind = "rank-trace-missing";
        finding.severity = scope == Scope::one_host ? Severity::note : Severity::warning;
        finding.accounts_for_stall = true;
    }
};

// Other advice follows it.
inline constexpr const char* kSlowRankAdvice =
    "If that rank was only slow, share out its extra work or raise the timeout. ";

inline constexpr const char* kUnevenRanksAdvice =
    "Every rank must make the same collective calls. If ranks can have unequal numbers of batches, pad or "
    "drop the last ones, or agree on when to stop.";

Findings find_mismatches(const RankEvidence& evidence);
std::optional<Finding> find_mismatched_creations(const RankEvidence& evidence);
std::optional<Finding> find_absent_ranks(const RankEvidence& evidence);
std::optional<Finding> find_crossed_orders(const RankEvidence& evidence);
std::optional<Finding> find_stuck_collective(const RankEvidence& evidence);
std::optional<Finding> find_odd_ranks(const RankEvidence& evidence);
std::optional<Finding> find_straggler(const RankEvidence& evidence);

// One party for each distinct stack and role, named by its ranks. The largest comes first.
class RankParties {
public:
    explicit RankParties(const Run& run) : run_(run) {}

    void add(const Peer& peer, std::string role, StackRef stack);
    // Not merged with those that have another role.
    void add_apart(const Peer& peer, const std::string& role, StackRef stack);
    std::vector<Party> parties() const;
    void blame_in(Finding& finding) const;
    void pity_in(Finding& finding) const;

private:
    struct Group {
        std::string role;
        StackRef stack;
        std::vector<Peer> peers;
    };

    void add_under(std::string key, const Peer& peer, std::string role, StackRef stack);

    const Run& run_;
    std::map<std::string, Group> groups_;
};

// "ranks 0, 1 and 3 wait in all-reduce 8,112 in step (train.py:40)"
std::string say_waiting(const RankEvidence& evidence, const LiveHoldup& holdup);
void add_waiters(const RankEvidence& evidence, const LiveHoldup& holdup, RankParties& parties);

// Takes over the earlier findings that tell what stopped these ranks, with their culprits. Returns the first.
const Finding* retell_causes(const RankEvidence& evidence, const std::vector<Peer>& peers, Finding& finding);

// Replaces the earlier findings that only tell how these ranks hung or timed out.
void retell_symptoms(const RankEvidence& evidence, const std::vector<Peer>& peers, Finding& finding);

struct Excuse {
    std::string clause;  // follows "rank 2 never entered it"
    bool is_final;       // they are not going to come
};

// Says what these ranks do instead, and blames that. `waiter` is any rank that waits for them.
Excuse explain_absence(const RankEvidence& evidence, const std::vector<Peer>& absent, const Peer& waiter,
                       Finding& finding);

}  // namespace gputrace
