// Without NCCL's positions (gloo, MPI, a static NCCL), ranks that run one program can still be compared: they
// are grouped by where they are, and the odd ones out are shown.
#include <fmt/format.h>

#include <algorithm>

#include "analyzer/diagnoses/rank_findings.h"
#include "analyzer/model/doings.h"
#include "analyzer/model/wording.h"

namespace gputrace {
namespace {

struct Group {
    std::vector<Peer> peers;
    std::string call;  // empty outside a collective
    StackRef stack;
};

// A static NCCL leaves no trace but the wait for the device.
std::string waiting_call(const RankEvidence& evidence, const Peer& peer) {
    const Run& run = evidence.run;
    const std::optional<Wait>& wait = run[peer.thread].wait;
    if (evidence.activity.process(peer).ending.is_over() && !is_seen_stuck(run[peer.thread])) return "";
    std::string call = collective_call(run[stack_seen(run, peer.thread)]);
    const bool is_unseen = run.ranks.collectives == nullptr && wait && wait->kind == WaitKind::device;
    return call.empty() && is_unseen ? wait->call : call;
}

// Largest first.
std::vector<Group> group_by_place(const RankEvidence& evidence) {
    const Run& run = evidence.run;
    std::map<std::string, Group> by_place;
    for (const Rank& rank : run.ranks.all) {
        if (!rank.thread) continue;
        const Peer peer{rank.number, evidence.activity.thread({rank.number, *rank.thread})};
        const Group own{{}, waiting_call(evidence, peer), stack_seen(run, peer.thread)};
        std::string place = own.call;
        for (const Frame& frame : run[own.stack].frames) {
            if (!frame.is_in_library() && !own.call.empty())
                place += fmt::format("\n{}:{}", frame.name(), frame.line);
        }
        by_place.try_emplace(place, own).first->second.peers.push_back(peer);
    }
    std::vector<Group> groups;
    groups.reserve(by_place.size());
    for (auto& entry : by_place) groups.push_back(std::move(entry.second));
    std::ranges::sort(groups, {},
                      [](const Group& group) { return std::pair(~group.peers.size(), group.peers[0]); });
    return groups;
}

bool is_receive(const std::string& call) {
    return call == "recv" || call == "recv_object_list" || call == "MPI_Recv" || call == "MPI_Probe" ||
           call == "MPI_Mprobe";
}

std::string say(const Run& run, const Group& group) {
    const wording::Subject who = wording::ranks(run, group.peers);
    return fmt::format("{} {} in {} in {}", who.name, who("waits", "wait"), group.call,
                       wording::place(run[group.stack]));
}

void add(const Run& run, const Group& group, RankParties& parties) {
    for (const Peer& peer : group.peers)
        parties.add_apart(peer, "waits in " + group.call, stack_seen(run, peer.thread));
}

std::string say_all(const Run& run, const std::vector<Group>& groups) {
    constexpr size_t kMost = 3;
    std::vector<std::string> clauses;
    for (size_t i = 0; i < std::min(groups.size(), kMost); ++i) clauses.push_back(say(run, groups[i]));
    if (groups.size() > kMost)
        clauses.push_back(fmt::format("others in {} more places", groups.size() - kMost));
    return wording::listed(clauses);
}

}  // namespace

std::optional<Finding> find_odd_ranks(const RankEvidence& evidence) {
    const Run& run = evidence.run;
    const RankActivity& activity = evidence.activity;
    std::vector<Group> groups = group_by_place(evidence);
    std::vector<Peer> outside;
    if (const auto found = std::ranges::find(groups, "", &Group::call); found != groups.end()) {
        outside = found->peers;
        groups.erase(found);
    }
    std::vector<Peer> inside;
    for (const Group& group : groups) std::ranges::copy(group.peers, std::back_inserter(inside));
    const auto is_stuck = [&](const Peer& peer) {
        return run[peer.thread].sighting ? activity.is_stalled(peer) : activity.has_waited_long(peer);
    };
    if (inside.empty() || !std::ranges::all_of(inside, is_stuck)) return std::nullopt;
    std::vector<int> missing;
    for (const Rank& rank : run.ranks.all) {
        if (!rank.process) missing.push_back(rank.number);
    }
    // Ranks in one place are better told by NCCL's records, if there are any. And those that only wait for
    // their devices may have nothing to do with each other.
    const bool is_only_device =
        std::ranges::all_of(groups, [](const Group& group) { return group.call.starts_with("cu"); });
    const bool are_alike = outside.empty() && groups.size() == 1;
    const bool is_in_nccl = std::ranges::all_of(
        groups, [](const Group& group) { return group.call.find("nccl") != std::string::npos; });
    if ((run.ranks.collectives != nullptr && (are_alike || is_in_nccl)) || (is_only_device && are_alike))
        return std::nullopt;

    Finding finding{"ranks-diverged", Severity::error, "", "", {}, {}};
    RankParties culprits(run);
    RankParties victims(run);
    const bool has_majority = groups.size() == 1 || groups[0].peers.size() > groups[1].peers.size();
    for (const Group& group : groups) {
        const bool is_odd =
            outside.empty() && missing.empty() && (are_alike || !has_majority || &group != groups.data());
        add(run, group, is_odd ? culprits : victims);
    }
    if (!outside.empty()) {
        finding.advice =
            "Start from that rank; the others are only waiting for it. Every rank must make the same "
            "collective calls, so look for a branch that depends on the rank or on its data.";
        const auto first_timeout = std::ranges::find_if(
            inside, [&](const Peer& peer) { return activity.timeout_of(peer) != nullptr; });
        const bool has_timed_out = first_timeout != inside.end();
        const Excuse excuse =
            explain_absence(evidence, outside, has_timed_out ? *first_timeout : inside[0], finding);
        // A rank that has finished need not have been awaited.
        const bool are_done = std::ranges::all_of(
            outside, [&](const Peer& peer) { return activity.process(peer).ending.is_clean(); });
        const bool is_final =
            has_timed_out ||
            (excuse.is_final && (!are_done || (!is_only_device && activity.is_stalled(inside[0]))));
        const wording::Subject who = wording::ranks(run, outside);
        finding.kind = is_final ? "rank-absent" : "rank-awaited";
        finding.severity = is_final ? Severity::error : Severity::note;
        if (!is_final)
            finding.advice = "Nothing, unless it should have come by now: no fault of that rank was seen.";
        finding.summary = fmt::format("{}; {} {} not there{}.", wording::capitalized(say_all(run, groups)),
                                      who.name, who("is", "are"), excuse.clause);
        if (has_timed_out) finding.add_sentence("That wait has timed out.");
        if (has_timed_out && !excuse.is_final) finding.advice = kSlowRankAdvice + finding.advice;
    } else if (is_alarming(evidence.earlier) ||
               (!activity.is_stalled(inside[0]) && (are_alike || is_only_device || !missing.empty()))) {
        // Recorded waits alone prove something only if all ranks are in them, and in different calls.
        return std::nullopt;
    } else if (!missing.empty()) {
        const wording::Subject who = wording::ranks(missing);
        evidence.put_down_to_missing_traces(finding);
        finding.summary = fmt::format("{}. The {} of {} {} missing, so what {} did is not known.",
                                      wording::capitalized(say_all(run, groups)), who("trace", "traces"),
                                      who.name, who("is", "are"), who("it", "they"));
        finding.advice =
            "Give `gputrace report` the folders of all hosts, and check that LD_PRELOAD and GPUTRACE_DIR "
            "reach every rank.";
    } else if (std::ranges::all_of(groups, is_receive, &Group::call)) {
        if (are_alike) finding.kind = "collective-stuck";
        finding.summary = fmt::format("{}: every rank receives first, so none gets to its send.",
                                      wording::capitalized(say_all(run, groups)));
        finding.advice =
            "Have one rank of each pair send first, or start the receive without blocking (irecv, "
            "batch_isend_irecv, MPI_Sendrecv). Or else a send is missing.";
    } else if (are_alike) {
        finding.kind = "collective-stuck";
        finding.summary =
            fmt::format("{}, and none gets further.", wording::capitalized(say(run, groups[0])));
        finding.advice =
            "Check that they pass matching sizes, peers and groups, and that not all send first. Otherwise "
            "suspect the network.";
        if (groups[0].call == "init_process_group")
            finding.advice =
                "Check that as many ranks were started as world_size says, and that all have the same "
                "MASTER_ADDR and MASTER_PORT.";
    } else {
        finding.summary =
            fmt::format("Ranks wait for each other in different calls: {}.", say_all(run, groups));
        finding.advice =
            "Every rank must make the same collective calls in the same order. Look for one under a branch "
            "that depends on the rank or on its data.";
    }
    culprits.blame_in(finding);
    victims.pity_in(finding);
    if (finding.severity == Severity::error) retell_symptoms(evidence, inside, finding);
    return finding;
}

}  // namespace gputrace
