// Ranks wait in an operation that another never entered. That one may be waiting in turn, so the culprit is
// the rank at the end of the chain.
#include <fmt/format.h>

#include <algorithm>
#include <set>

#include "analyzer/diagnoses/rank_findings.h"
#include "analyzer/model/wording.h"

namespace gputrace {
namespace {

// A rank is the same in every communicator, whichever thread used that last.
Peer identity(const Peer& peer) { return peer.rank ? Peer{peer.rank, {}} : peer; }

std::set<Peer> all_waiters(const RankEvidence& evidence) {
    std::set<Peer> waiters;
    for (const LiveHoldup& holdup : evidence.holdups) {
        for (const Peer& peer : holdup.peers()) waiters.insert(identity(peer));
    }
    return waiters;
}

// It destroyed the communicator before it came to where it waits, so no order would have brought it here.
bool has_left_for_another(const RankEvidence& evidence, const Holdup::Absentee& absentee) {
    const auto is_later_wait = [&](const Holdup::Waiter& waiter) {
        return identity(waiter.member->peer) == identity(absentee.peer) &&
               waiter.since() > absentee.member->ended;
    };
    return absentee.member != nullptr && absentee.member->state == CommunicatorState::destroyed &&
           std::ranges::any_of(evidence.holdups, [&](const LiveHoldup& holdup) {
               return std::ranges::any_of(holdup.waiters, is_later_wait);
           });
}

// The holdups whose absentees are held up by `root`, directly or not. It comes first.
std::vector<const LiveHoldup*> chain_behind(const RankEvidence& evidence, const LiveHoldup& root) {
    std::multimap<Peer, const LiveHoldup*> awaiting;
    for (const LiveHoldup& holdup : evidence.holdups) {
        for (const Holdup::Absentee& absentee : holdup.holdup->absent)
            awaiting.emplace(identity(absentee.peer), &holdup);
    }
    std::vector<const LiveHoldup*> chain{&root};
    std::set<const LiveHoldup*> seen{&root};
    const auto follow = [&](const Peer& peer) {
        for (auto [entry, end] = awaiting.equal_range(identity(peer)); entry != end; ++entry) {
            if (seen.insert(entry->second).second) chain.push_back(entry->second);
        }
        awaiting.erase(identity(peer));
    };
    for (const Holdup::Absentee& absentee : root.holdup->absent) follow(absentee.peer);
    for (size_t i = 0; i < chain.size(); ++i) {  // NOLINT(modernize-loop-convert): it grows meanwhile
        for (const Peer& peer : chain[i]->peers()) follow(peer);
    }
    return chain;
}

// What the rank's own NCCL calls say about why it stayed away.
std::string blame_own_calls(const Run& run, const Holdup::Absentee& absentee, Finding& finding) {
    const Member* member = absentee.member;
    if (member == nullptr) return "";
    RankParties parties(run);
    std::string clause;
    if (member->unlaunched) {
        clause = "has it in a group that it never ended";
        parties.add(member->peer, "issued it here, after ncclGroupStart", member->unlaunched->stack);
        finding.advice = "Call ncclGroupEnd on every path: nothing in a group starts until then.";
    } else if (member->refused) {
        clause = fmt::format("went on after NCCL refused its {} with {}",
                             wording::operation(member->refused->operation),
                             wording::nccl_error(member->refused->error));
        parties.add(member->peer, "made the call that failed", member->refused->stack);
        finding.advice = "Check the result of every NCCL call.";
    } else if (member->state == CommunicatorState::destroyed || member->state == CommunicatorState::aborted) {
        const char* verb = member->state == CommunicatorState::destroyed ? "destroyed" : "aborted";
        clause = fmt::format("{} the communicator", verb);
        parties.add(member->peer, clause + " here", member->end_stack);
    }
    parties.blame_in(finding);
    return clause;
}

const char* advice_for(const RankEvidence& evidence, const Holdup::Absentee& absentee) {
    const Ending& ending = evidence.activity.process(absentee.peer).ending;
    if (ending.is_clean()) return kUnevenRanksAdvice;
    if (!evidence.activity.is_stalled(absentee.peer) && ending.kind != Ending::Kind::running)
        return "Read that rank's own log; the timeouts of the other ranks are only its echo.";
    return "Start from that rank's stack; the others are only waiting for it. Every rank must make the same "
           "collective calls, so look for a branch that depends on the rank or on its data.";
}

void show_last_call(const Run& run, const Holdup& holdup, const Holdup::Absentee& absentee,
                    Finding& finding) {
    const CollectiveCall* last = absentee.member != nullptr ? absentee.member->last_call() : nullptr;
    const auto has_stack = [](const Party& party) { return !party.stack.frames.empty(); };
    if (last == nullptr || std::ranges::any_of(finding.culprits, has_stack)) return;
    for (Party& culprit : finding.culprits) {
        if (culprit.process != absentee.member->process) continue;
        culprit.role += fmt::format(", after {} here", wording::call(run, *holdup.communicator, last));
        culprit.stack = run[last->stack];
    }
}

// By the program's functions: a compiler can make several calls of one line.
using Functions = std::vector<std::string>;

Functions site_of(const Run& run, const CollectiveCall& call) {
    Functions site;
    for (const Frame& frame : run[call.stack].frames) {
        if (!frame.is_in_library()) site.push_back(frame.function);
    }
    return site;
}

// As when one rank times or profiles a step.
bool only_adds_wrappers(const Functions& wrapped, const Functions& plain) {
    auto next = plain.begin();
    for (const std::string& function : wrapped) next += next != plain.end() && *next == function ? 1 : 0;
    return next == plain.end();
}

// NCCL pairs an extra call with whatever comes next, if the sizes agree. The hang comes only at the end.
void blame_extra_call(const Run& run, const LiveHoldup& root, const Member& absentee, Finding& finding) {
    const Member& waiter = *root.waiters[0].member;
    std::set<Functions> own;
    std::set<Functions> theirs;
    for (const CollectiveCall& call : waiter.collectives.calls) own.insert(site_of(run, call));
    for (const CollectiveCall& call : absentee.collectives.calls) theirs.insert(site_of(run, call));
    if (!std::ranges::includes(own, theirs)) return;  // they run different code
    for (const CollectiveCall& call : waiter.collectives.calls) {
        const CollectiveCall* paired = absentee.collectives.from(call.position);
        const Functions site = site_of(run, call);
        if (paired == nullptr || theirs.contains(site) || only_adds_wrappers(site, site_of(run, *paired)))
            continue;
        const std::string what = wording::call(run, *root.holdup->communicator, &call);
        finding.summary +=
            fmt::format(" {} issued {} in {}, where {} issued none: that may be the one too many.",
                        wording::capitalized(wording::ranks(run, {waiter.peer}).name), what,
                        wording::place(run[call.stack]), wording::ranks(run, {absentee.peer}).name);
        RankParties extra(run);
        extra.add(waiter.peer, "issued " + what + " here", call.stack);
        finding.blame_first(extra.parties().front());
        return;
    }
}

Finding explain(const RankEvidence& evidence, const LiveHoldup& root,
                const std::vector<Holdup::Absentee>& absent) {
    const Run& run = evidence.run;
    std::vector<Peer> peers;
    peers.reserve(absent.size());
    for (const Holdup::Absentee& absentee : absent) peers.push_back(absentee.peer);
    Finding finding;
    finding.advice = advice_for(evidence, absent[0]);
    const Peer waiter = std::ranges::max(
        root.peers(), {}, [&](const Peer& peer) { return evidence.activity.process(peer).ending.time; });
    const Excuse excuse = explain_absence(evidence, peers, waiter, finding);
    const std::string own = finding.retells.empty() ? blame_own_calls(run, absent[0], finding) : "";
    show_last_call(run, *root.holdup, absent[0], finding);
    const bool has_timed_out =
        std::ranges::any_of(root.waiters, [&](const auto& one) { return has_given_up(run, one); });
    const bool is_final = excuse.is_final || has_timed_out;

    const CollectiveCall* call = root.waiters[0].call;
    const wording::Subject who = wording::ranks(run, peers);
    const std::string awaited = call == nullptr                      ? (is_final ? "began it" : "begun it")
                                : !call->is_point_to_point()         ? "entered it"
                                : call->operation == Operation::send ? "issued the matching receive"
                                                                     : "issued the matching send";
    finding.kind = is_final ? "rank-absent" : "rank-awaited";
    finding.severity = is_final ? Severity::error : Severity::note;
    finding.summary =
        fmt::format("{}; {} {} {}{}.", wording::capitalized(say_waiting(evidence, root)), who.name,
                    is_final ? "never" : who("has not yet", "have not yet"), awaited, excuse.clause);
    if (!own.empty())
        finding.summary +=
            fmt::format(" {} {}.", wording::capitalized(wording::ranks(run, {peers[0]}).name), own);
    const bool has_finished =
        evidence.activity.process(peers[0]).ending.is_clean() ||
        (absent[0].member != nullptr && absent[0].member->state == CommunicatorState::destroyed);
    if (is_final && has_finished && call != nullptr && !call->is_point_to_point())
        blame_extra_call(run, root, *absent[0].member, finding);
    if (has_timed_out && !excuse.is_final) finding.advice = kSlowRankAdvice + finding.advice;
    if (!is_final)
        finding.advice = "Nothing, unless it should have come by now: no fault of that rank was seen.";
    return finding;
}

void add_bystanders(const RankEvidence& evidence, const LiveHoldup& root,
                    const std::vector<Holdup::Absentee>& absent, Finding& finding) {
    RankParties victims(evidence.run);
    std::set<Peer> told;
    for (const Holdup::Absentee& absentee : absent) told.insert(identity(absentee.peer));
    std::vector<Peer> all;
    for (const Holdup::Absentee& absentee : absent) {
        if (has_left_for_another(evidence, absentee)) all.push_back(absentee.peer);
    }
    std::vector<Peer> further;
    for (const LiveHoldup* holdup : chain_behind(evidence, root)) {
        LiveHoldup untold = *holdup;
        std::erase_if(untold.waiters,
                      [&](const auto& one) { return !told.insert(identity(one.member->peer)).second; });
        add_waiters(evidence, untold, victims);
        for (const Peer& peer : untold.peers()) {
            all.push_back(peer);
            if (holdup != &root) further.push_back(peer);
        }
    }
    victims.pity_in(finding);
    if (!further.empty()) {
        const wording::Subject who = wording::ranks(evidence.run, further);
        finding.summary +=
            fmt::format(" {} {} in turn.", wording::capitalized(who.name), who("waits", "wait"));
    }
    if (finding.severity == Severity::error) retell_symptoms(evidence, all, finding);
}

}  // namespace

std::optional<Finding> find_absent_ranks(const RankEvidence& evidence) {
    const std::set<Peer> waiters = all_waiters(evidence);
    struct Root {
        const LiveHoldup* holdup;
        std::vector<Holdup::Absentee> absent;
        Finding finding;
    };
    std::optional<Root> best;
    const auto weight = [](const Root& root) {
        return std::tuple(root.finding.severity == Severity::error, !root.finding.retells.empty(),
                          root.absent.size() == root.holdup->holdup->absent.size(),
                          root.holdup->waiters.size());
    };
    for (const LiveHoldup& holdup : evidence.holdups) {
        Root root{&holdup, holdup.holdup->absent, {}};
        const Peer waiter = holdup.waiters[0].member->peer;
        // A rank that died while it waited is still the end of the chain.
        std::erase_if(root.absent, [&](const Holdup::Absentee& absentee) {
            const bool gave_up = absentee.member != nullptr &&
                                 has_given_up(evidence.run, {absentee.member, absentee.member->last_call()});
            return waiters.contains(identity(absentee.peer)) && !has_left_for_another(evidence, absentee) &&
                   (gave_up || !evidence.activity.has_left(absentee.peer, waiter));
        });
        if (root.absent.empty()) continue;
        root.finding = explain(evidence, holdup, root.absent);
        if (!best || weight(root) > weight(*best)) best = std::move(root);
    }
    if (!best) return std::nullopt;
    add_bystanders(evidence, *best->holdup, best->absent, best->finding);
    return std::move(best->finding);
}

}  // namespace gputrace
