#include "analyzer/model/holdups.h"

#include <algorithm>
#include <csignal>
#include <set>

namespace gputrace {
namespace {

using namespace std::chrono_literals;

constexpr Time kShortestTimeout = 1s;

std::optional<Holdup> creation_holdup(const Run& run, const Communicator& communicator) {
    if (communicator.is_derived || int(communicator.members.size()) == communicator.size) return std::nullopt;
    Holdup holdup{&communicator, {}, {}, {}};
    for (const auto& [rank, member] : communicator.members) {
        // That one rank has finished creating it proves that all have begun.
        if (member.state == CommunicatorState::ready || member.state == CommunicatorState::destroyed ||
            member.last_call() != nullptr)
            return std::nullopt;
        holdup.waiters.push_back({&member, nullptr});
    }
    const bool is_world = has_ranks_of_job(run, communicator);
    for (int rank = 0; rank < communicator.size; ++rank) {
        if (communicator.members.contains(rank)) continue;
        const std::optional<ThreadId> thread = is_world ? run.ranks.all[size_t(rank)].thread : std::nullopt;
        thread ? holdup.absent.push_back({{rank, *thread}, nullptr}) : holdup.missing.push_back(rank);
    }
    return holdup;
}

std::optional<Holdup> collective_holdup(const Communicator& communicator) {
    const uint64_t complete = communicator.entered_by_all();
    Holdup holdup{&communicator, {}, {}, {}};
    for (const auto& [rank, member] : communicator.members) {
        const CollectiveCall* call =
            member.collectives.count() > complete ? member.collectives.from(complete + 1) : nullptr;
        call != nullptr ? holdup.waiters.push_back({&member, call})
                        : holdup.absent.push_back({member.peer, &member});
    }
    if (holdup.waiters.empty()) return std::nullopt;
    // A rank that is far ahead no longer has the call, so the sentence is about one that does.
    std::ranges::stable_sort(holdup.waiters, {},
                             [](const Holdup::Waiter& waiter) { return waiter.call->position; });
    for (int rank = 0; rank < communicator.size; ++rank) {
        if (!communicator.members.contains(rank)) holdup.missing.push_back(rank);
    }
    return holdup;
}

using Channels = std::map<int, Channel> Member::*;

// Those who wait for one peer are one holdup.
void add_peer_holdups(const Communicator& communicator, Channels own, Channels theirs,
                      std::vector<Holdup>& holdups) {
    std::map<int, Holdup> by_peer;
    for (const auto& [rank, member] : communicator.members) {
        for (const auto& [peer, channel] : member.*own) {
            const auto other = communicator.members.find(peer);
            if (other == communicator.members.end()) continue;
            const auto matching = (other->second.*theirs).find(rank);
            const uint64_t matched = matching != (other->second.*theirs).end() ? matching->second.count() : 0;
            if (channel.count() <= matched) continue;
            const Holdup fresh{&communicator, {}, {{other->second.peer, &other->second}}, {}};
            by_peer.try_emplace(peer, fresh)
                .first->second.waiters.push_back({&member, channel.from(matched + 1)});
        }
    }
    for (auto& entry : by_peer) holdups.push_back(std::move(entry.second));
}

bool tells_of_timeout(const Exception& exception) {
    const std::string text = exception.words();
    return std::ranges::any_of(std::initializer_list<const char*>{"imeout", "imed out", "DistBackendError"},
                               [&](const char* word) { return text.find(word) != std::string::npos; });
}

}  // namespace

bool has_ranks_of_job(const Run& run, const Communicator& communicator) {
    return size_t(communicator.size) == run.ranks.all.size() &&
           std::ranges::all_of(communicator.members,
                               [](const auto& entry) { return entry.second.peer.rank == entry.first; });
}

std::vector<Holdup> find_holdups(const Run& run, const std::deque<Communicator>& communicators) {
    std::vector<Holdup> holdups;
    for (const Communicator& communicator : communicators) {
        if (communicator.is_superseded || !communicator.is_comparable()) continue;
        std::optional<Holdup> holdup = creation_holdup(run, communicator);
        if (!holdup) holdup = collective_holdup(communicator);
        if (holdup) holdups.push_back(std::move(*holdup));
        if (!communicator.are_ranks_known) continue;
        add_peer_holdups(communicator, &Member::receives, &Member::sends, holdups);
        add_peer_holdups(communicator, &Member::sends, &Member::receives, holdups);
    }
    return holdups;
}

bool has_given_up(const Run& run, const Holdup::Waiter& waiter) {
    const Member& member = *waiter.member;
    const Ending& ending = run[member.process].ending;
    if (ending.is_clean()) return false;
    // Cleaning up after any failure aborts communicators too, but then the process is seen to exit.
    if (member.state == CommunicatorState::aborted && ending.kind != Ending::Kind::exited)
        return member.ended - waiter.since() >= kShortestTimeout;
    if (!ending.is_over() || ending.time - waiter.since() < kShortestTimeout) return false;
    return (ending.kind == Ending::Kind::killed && ending.code == SIGABRT) ||
           std::ranges::any_of(run.exceptions, [&](const Exception& exception) {
               return exception.stack.process == member.process && tells_of_timeout(exception);
           });
}

std::vector<Holdup::Waiter> held_up(const Run& run, const RankActivity& activity, const Holdup& holdup) {
    std::vector<Holdup::Waiter> waiters = holdup.waiters;
    // It waits for one device at a time.
    std::set<ProcessId> synchronized;
    for (const Holdup::Waiter& waiter : waiters) {
        if (waiter.call != nullptr && activity.synchronizer_of(*waiter.member))
            synchronized.insert(waiter.member->process);
    }
    std::erase_if(waiters, [&](const Holdup::Waiter& waiter) {
        if (has_given_up(run, waiter)) return false;
        const bool is_done_with_it = waiter.member->state == CommunicatorState::failed ||
                                     (waiter.member->state == CommunicatorState::aborted &&
                                      !run[waiter.member->process].ending.is_over());
        return is_done_with_it || (!synchronized.contains(waiter.member->process) &&
                                   !activity.may_wait_for_ranks(waiter.member->peer));
    });
    return waiters;
}

}  // namespace gputrace
