#include "analyzer/diagnoses/rank_findings.h"

#include <fmt/format.h>

#include <algorithm>
#include <csignal>
#include <set>

#include "analyzer/diagnoses/hangs.h"
#include "analyzer/model/doings.h"
#include "analyzer/model/stack_kinds.h"
#include "analyzer/model/wording.h"

namespace gputrace {
namespace {

// "waits in..." for several: "wait in...".
std::string for_several(const std::string& role) {
    const size_t end = std::min(role.find(' '), role.size());
    std::string verb = role.substr(0, end);
    if (role.starts_with("sleeps and polls")) return "sleep and poll" + role.substr(16);
    if (verb == "is" || verb == "was" || verb == "has") {
        verb = verb == "is" ? "are" : verb == "was" ? "were" : "have";
    } else if (verb.ends_with('s')) {
        verb.pop_back();
    }
    return verb + role.substr(end);
}

// The threads that act for some ranks.
class Crew {
public:
    Crew(const RankEvidence& evidence, const std::vector<Peer>& peers) {
        for (const Peer& peer : peers) {
            const bool is_one_thread =
                evidence.activity.shares_process(peer) && !evidence.activity.process(peer).ending.is_over();
            if (is_one_thread) {
                threads_.emplace(evidence.run[peer.thread].process, evidence.run[peer.thread].tid);
                continue;
            }
            for (const ProcessId process : evidence.activity.family(peer)) {
                processes_.insert(process);
                pids_.insert(evidence.run[process].pid);
            }
        }
    }

    bool has(const Party& party) const {
        if (!party.process) return pids_.contains(party.pid);
        return processes_.contains(*party.process) || threads_.contains({*party.process, party.tid});
    }

private:
    std::set<ProcessId> processes_;
    std::set<int32_t> pids_;
    std::set<std::pair<ProcessId, int32_t>> threads_;
};

bool is_retold(const Finding& finding, size_t index) {
    return std::ranges::count(finding.retells, index) != 0;
}

// The wait graph finds the cycles that collectives are part of too, but cannot say it as well.
bool is_cycle_of_collectives(const Finding& finding) {
    return finding.kind == "deadlock" && std::ranges::all_of(finding.culprits, [](const Party& party) {
               if (runs_host_callback(party.stack)) return false;
               return has_nvidia_frames(party.stack) || party.role.starts_with("waits in ") ||
                      party.role.starts_with("is inside ");
           });
}

std::optional<ProcessId> killed_worker(const RankEvidence& evidence, const Peer& peer) {
    const std::vector<ProcessId> family = evidence.activity.family(peer);
    const std::optional<Sighting>& now = evidence.run[evidence.activity.thread(peer)].sighting;
    const auto found = std::find_if(family.rbegin(), family.rend() - 1, [&](ProcessId id) {
        const Process& worker = evidence.run[id];
        const bool was_seen = worker.main_thread && evidence.run[*worker.main_thread].sighting;
        if (now && worker.reaped && now->began_long_after(*worker.reaped)) return false;
        // SIGTERM and SIGPIPE are how workers are dismissed.
        return worker.ending.kind == Ending::Kind::killed && worker.ending.code != SIGTERM &&
               worker.ending.code != SIGPIPE && !was_seen;
    });
    return found == family.rend() - 1 ? std::nullopt : std::optional(*found);
}

std::string blame_worker(const Run& run, ProcessId id, Finding& finding) {
    const Process& worker = run[id];
    const std::string fate =
        worker.ending.by_oom_killer ? "was ended by the OOM killer" : wording::ending(worker.ending);
    if (worker.main_thread) {
        finding.blame(party(run, *worker.main_thread, fate + ", and was started here",
                            run[*worker.main_thread].creation_stack));
    }
    return fmt::format(", and its worker, process {}, {}", worker.pid, fate);
}

}  // namespace

std::vector<Peer> LiveHoldup::peers() const {
    std::vector<Peer> all;
    all.reserve(waiters.size());
    for (const Holdup::Waiter& waiter : waiters) all.push_back(waiter.member->peer);
    return all;
}

void RankParties::add(const Peer& peer, std::string role, StackRef stack) {
    add_under("", peer, std::move(role), stack);
}

void RankParties::add_apart(const Peer& peer, const std::string& role, StackRef stack) {
    add_under(role, peer, role, stack);
}

void RankParties::add_under(std::string key, const Peer& peer, std::string role, StackRef stack) {
    // Library frames differ with the moment at which a polling loop was caught.
    for (const Frame& frame : run_[stack].frames) {
        if (!frame.is_in_library()) key += fmt::format("{}:{}\n", frame.name(), frame.line);
    }
    // Each sender has its own peer, and it is enough to name one.
    if (!has_own_frames(run_[stack])) key = run_[stack].signature() + role;
    Group& group = groups_.try_emplace(key, Group{std::move(role), stack, {}}).first->second;
    group.peers.push_back(peer);
}

std::vector<Party> RankParties::parties() const {
    std::vector<const Group*> groups;
    groups.reserve(groups_.size());
    for (const auto& entry : groups_) groups.push_back(&entry.second);
    std::ranges::stable_sort(groups, std::greater(), [](const Group* group) { return group->peers.size(); });
    std::vector<Party> all;
    for (const Group* group : groups) {
        const wording::Subject who = wording::ranks(run_, group->peers);
        const ThreadId thread = group->peers[0].thread;
        Party& added = all.emplace_back(
            party(run_, thread, who.is_plural ? for_several(group->role) : group->role, group->stack));
        added.who = who.name;
        if (run_.ranks.source.empty()) continue;
        if (!who.is_plural)
            added.who += fmt::format(" (process {} on {})", added.pid, run_[run_[thread].process].host);
        std::set<int> numbers;
        for (const Peer& peer : group->peers) {
            if (peer.rank) numbers.insert(*peer.rank);
        }
        added.ranks.assign(numbers.begin(), numbers.end());
    }
    return all;
}

void RankParties::blame_in(Finding& finding) const {
    for (Party& one : parties()) {
        (finding.culprits.size() < Finding::kMostCulprits ? finding.culprits : finding.victims)
            .push_back(std::move(one));
    }
}

void RankParties::pity_in(Finding& finding) const {
    std::vector<Party> all = parties();
    finding.victims.insert(finding.victims.begin(), std::move_iterator(all.begin()),
                           std::move_iterator(all.end()));
}

std::string say_waiting(const RankEvidence& evidence, const LiveHoldup& holdup) {
    const Run& run = evidence.run;
    const wording::Subject who = wording::ranks(run, holdup.peers());
    const Holdup::Waiter& first = holdup.waiters[0];
    const bool gave_up =
        std::ranges::any_of(holdup.waiters, [&](const auto& one) { return has_given_up(run, one); });
    return fmt::format("{} {} in {} in {}", who.name, gave_up ? "timed out" : who("waits", "wait"),
                       wording::call(run, *holdup.holdup->communicator, first.call),
                       wording::place(run[first.stack()]));
}

void add_waiters(const RankEvidence& evidence, const LiveHoldup& holdup, RankParties& parties) {
    for (const Holdup::Waiter& waiter : holdup.waiters) {
        parties.add(waiter.member->peer,
                    "waits in " + wording::call(evidence.run, *holdup.holdup->communicator, waiter.call),
                    waiter.stack());
        if (const std::optional<ThreadId> other = evidence.activity.synchronizer_of(*waiter.member)) {
            const Thread& thread = evidence.run[*other];
            parties.add({waiter.member->peer.rank, *other}, wording::wait(evidence.run, thread),
                        stack_now(thread));
        }
    }
}

const Finding* retell_causes(const RankEvidence& evidence, const std::vector<Peer>& peers, Finding& finding) {
    const Crew crew(evidence, peers);
    const auto is_theirs = [&](const Party& party) { return crew.has(party); };
    // With a status other than 0, or by a crash on its way out.
    const bool has_died = std::ranges::any_of(peers, [&](const Peer& peer) {
        const auto ended_it = [&](const Exception& exception) {
            return was_raised_by(exception, evidence.run[peer.thread]);
        };
        return has_failed(evidence.activity.process(peer).ending) ||
               (evidence.activity.shares_process(peer) &&
                std::ranges::any_of(evidence.run.exceptions, ended_it)) ||
               exception_that_ended(evidence.run, evidence.run[peer.thread].process) != nullptr;
    });
    for (size_t i = 0; i < evidence.earlier.size(); ++i) {
        const Finding& cause = evidence.earlier[i];
        const bool matters = cause.severity == Severity::error ||
                             (cause.kind == "crash" && cause.severity != Severity::note) ||
                             (has_died && cause.kind == "uncaught-exception");
        if (!matters || is_cycle_of_collectives(cause) ||
            (std::ranges::none_of(cause.culprits, is_theirs) &&
             std::ranges::none_of(cause.victims, is_theirs)))
            continue;
        finding.retells.push_back(i);
        finding.advice = cause.advice;
        for (const Party& culprit : cause.culprits) finding.blame(culprit);
        for (const Party& victim : cause.victims) {
            if (is_theirs(victim)) finding.add_victim(victim);
        }
        return &cause;
    }
    return nullptr;
}

void retell_symptoms(const RankEvidence& evidence, const std::vector<Peer>& peers, Finding& finding) {
    const Crew crew(evidence, peers);
    const auto is_theirs = [&](const Party& party) { return crew.has(party); };
    for (size_t i = 0; i < evidence.earlier.size(); ++i) {
        const Finding& other = evidence.earlier[i];
        const bool is_timeout = other.summary.find("SIGABRT") != std::string::npos ||
                                other.summary.find("imeout") != std::string::npos ||
                                other.summary.find("imed out") != std::string::npos;
        const bool is_symptom = (is_timeout || is_cycle_of_collectives(other)) && !other.culprits.empty() &&
                                std::ranges::all_of(other.culprits, is_theirs);
        if (is_symptom && !is_retold(finding, i)) finding.retells.push_back(i);
    }
}

Excuse explain_absence(const RankEvidence& evidence, const std::vector<Peer>& absent, const Peer& waiter,
                       Finding& finding) {
    const Run& run = evidence.run;
    const RankActivity& activity = evidence.activity;
    if (const Finding* cause = retell_causes(evidence, absent, finding)) {
        std::string story = cause->summary;
        // That one opens with whoever waits for the process, which has been told already.
        if (cause->kind == "worker-died" && activity.has_left(absent[0], waiter)) {
            story = fmt::format("{} {}{}", wording::capitalized(wording::ranks(run, {absent[0]}).name),
                                wording::doing(run, activity, absent[0]),
                                story.substr(std::min(story.find(". "), story.size())));
        }
        if (story.ends_with('.')) story.pop_back();
        return {". " + story, true};
    }
    const auto will_not_come = [&](const Peer& peer) {
        if (activity.has_left(peer, waiter)) return true;
        return activity.is_stalled(peer) && !activity.will_wake_soon(peer) &&
               (!activity.awaits_outside_input(peer, evidence.line) || killed_worker(evidence, peer));
    };
    // While one of them works, the others may only be waiting for it in a way that is not recorded.
    const auto first =
        std::ranges::find_if(absent, [&](const Peer& peer) { return activity.has_left(peer, waiter); });
    const bool is_final = first != absent.end() || std::ranges::all_of(absent, will_not_come);
    const Peer& shown = first != absent.end() ? *first : absent[0];

    RankParties parties(run);
    bool are_alike = true;
    const auto doing_of = [&](const Peer& peer) {
        return activity.was_too_slow_for(peer, waiter)
                   ? "was at work in " + wording::place(run[stack_seen(run, activity.thread(peer))])
                   : wording::doing(run, activity, peer);
    };
    const std::string doing = doing_of(shown);
    for (const Peer& peer : absent) {
        const std::string own = doing_of(peer);
        are_alike = are_alike && own == doing;
        const ThreadId thread = activity.thread(peer);
        parties.add({peer.rank, thread}, own, stack_seen(run, thread));
    }
    parties.blame_in(finding);
    const bool is_plural = wording::ranks(run, absent).is_plural;
    std::string clause = !are_alike  ? fmt::format(": {} {}", wording::ranks(run, {shown}).name, doing)
                         : is_plural ? ": they " + for_several(doing)
                                     : ": it " + doing;
    if (activity.has_left(shown, waiter) && activity.process(shown).ending.kind == Ending::Kind::unknown &&
        !run[shown.thread].ended) {
        clause = fmt::format(": {} has died", is_plural ? wording::ranks(run, {shown}).name : "it");
    }
    const std::optional<ProcessId> worker =
        activity.is_stalled(shown) ? killed_worker(evidence, shown) : std::nullopt;
    if (worker) clause += blame_worker(run, *worker, finding);
    if (const std::optional<ThreadId> fetcher =
            is_final ? std::nullopt : activity.fetcher_of(shown, evidence.line)) {
        clause += ", while " + tell_wait(run, *fetcher);
        finding.blame(waiting_party(run, *fetcher));
    }
    return {clause, is_final};
}

}  // namespace gputrace
