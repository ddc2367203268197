// A rank exits or is killed, and then its peers lose their connections or its launcher ends the job.
#include <fmt/format.h>

#include <algorithm>
#include <set>

#include "analyzer/diagnoses/first_failure.h"
#include "analyzer/diagnoses/rank_findings.h"
#include "analyzer/model/last_words.h"
#include "analyzer/model/rank_activity.h"
#include "analyzer/model/stack_kinds.h"
#include "analyzer/model/wording.h"

namespace gputrace {
namespace {

Peer peer_of(const Run& run, ProcessId process) {
    const auto rank = std::ranges::find(run.ranks.all, std::optional(process), &Rank::process);
    return {rank != run.ranks.all.end() ? std::optional(rank->number) : std::nullopt,
            *run[process].main_thread};
}

const LastWords* last_words_of(const Run& run, ProcessId process) {
    const auto words = std::ranges::find(run.watch.last_words, process, &LastWords::process);
    return words != run.watch.last_words.end() ? &*words : nullptr;
}

// One that failed comes before one that finished.
std::optional<ProcessId> first_to_leave(const Run& run, const std::vector<const Exception*>& fatal) {
    std::vector<ProcessId> leavers = peers_in(run);
    std::erase_if(leavers, [&](ProcessId id) {
        // torch.multiprocessing.spawn raises its worker's exception for it.
        const auto is_its_own = [&](const Exception* exception) {
            return exception->stack.process == id ||
                   (exception->relayed && tells_of_a_lost_rank(*exception) && has_failed(run[id].ending));
        };
        const LastWords* words = last_words_of(run, id);
        if (words != nullptr && was_killed_by_parent(*words)) return true;
        return !run[id].ending.is_over() || was_told_to_stop(run[id].ending) ||
               std::ranges::any_of(fatal, is_its_own);
    });
    if (leavers.empty()) return std::nullopt;
    return std::ranges::min(
        leavers, {}, [&](ProcessId id) { return std::pair(run[id].ending.is_clean(), run[id].ending.time); });
}

const char* advice_for(const Ending& ending) {
    if (ending.is_clean()) return kUnevenRanksAdvice;
    return has_failed(ending)
               ? "Read that rank's own log; the errors of the others are only its echo."
               : "Find out who sent the signal. SIGKILL from outside the job is usually a memory limit's.";
}

// No hook sees gloo's calls, but each waits on a condition, and the record of that outlasts the ring.
const Signal* last_collective_of(const Run& run, ProcessId id) {
    const Signal* last = nullptr;
    for (const Signal& signal : run.watch.signals) {
        if (signal.stack.process != id || (last != nullptr && signal.time < last->time)) continue;
        const Stack& stack = run[signal.stack];
        const bool is_teardown = has_function(stack, {"destroy_process_group", "::~"});
        if (has_own_frames(stack) && !collective_call(stack).empty() && !is_teardown) last = &signal;
    }
    return last;
}

Party leaving_party(const Run& run, ProcessId id) {
    const LastWords* words = last_words_of(run, id);
    Party leaver = words != nullptr ? dying_party(run, *words)
                                    : party(run, run[id].pid, wording::ending(run[id].ending), {id});
    // At the top of a script, as in `sys.exit(main())`, an exit says less than the last collective call.
    if (const auto& exit = run[id].python_exit; words == nullptr && exit && has_own_frames(run[*exit]) &&
                                                run[*exit].call_site()->function != "<module>") {
        leaver.role += " here";
        leaver.stack = run[*exit];
    }
    if (const Signal* last = leaver.stack.frames.empty() ? last_collective_of(run, id) : nullptr) {
        leaver.role += ", and was last seen in a collective call here";
        leaver.stack = run[last->stack];
    }
    const std::optional<int> rank = peer_of(run, id).rank;
    if (!rank || run.ranks.source.empty()) return leaver;
    leaver.who = fmt::format("rank {} (process {} on {})", *rank, run[id].pid, run[id].host);
    leaver.ranks = {*rank};
    return leaver;
}

}  // namespace

std::vector<ProcessId> peers_in(const Run& run) {
    std::set<ProcessId> peers;
    for (const Rank& rank : run.ranks.all) {
        if (rank.process) peers.insert(*rank.process);
    }
    const bool are_numbered = !peers.empty() && !run.ranks.source.empty();
    for (const Thread& thread : run.threads) {
        if (!are_numbered && serves_a_process_group(run, thread)) peers.insert(thread.process);
    }
    std::erase_if(peers, [&](ProcessId id) { return !run[id].main_thread; });
    return {peers.begin(), peers.end()};
}

std::optional<Finding> explain_departed_rank(const Run& run, const std::vector<const Exception*>& fatal) {
    const std::optional<ProcessId> leaver = first_to_leave(run, fatal);
    if (!leaver) return std::nullopt;
    RankParties victims(run);
    std::vector<Peer> peers;
    std::string place;
    for (const Exception* echo : fatal) {
        if (!tells_of_a_lost_rank(*echo) || !run[echo->stack.process].main_thread) continue;
        victims.add(peers.emplace_back(peer_of(run, echo->stack.process)), "lost the connection here",
                    echo->stack);
        if (place.empty()) place = wording::place(echo->relayed ? echo->relayed->stack : run[echo->stack]);
    }
    const Ending& ending = run[*leaver].ending;
    if (peers.empty() && ending.is_clean()) return std::nullopt;
    Finding finding{
        "rank-absent",
        Severity::error,
        fmt::format(
            "{} {}, and {}.", wording::capitalized(wording::ranks(run, {peer_of(run, *leaver)}).name),
            wording::ending(ending),
            peers.empty() ? "its launcher then ended the job" : "the connection to it was lost in " + place),
        advice_for(ending),
        {leaving_party(run, *leaver)},
        {}};
    victims.pity_in(finding);
    return finding;
}

}  // namespace gputrace
