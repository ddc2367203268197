#include "analyzer/model/ranks.h"

#include <fmt/format.h>

#include <algorithm>

#include "analyzer/model/dependencies.h"
#include "analyzer/model/doings.h"
#include "analyzer/model/holdups.h"
#include "analyzer/model/queued_ranks.h"
#include "analyzer/model/rank_numbers.h"
#include "analyzer/model/rank_wording.h"

namespace gputrace {
namespace {

void name_communicators(const Run& run, std::deque<Communicator>& communicators) {
    std::map<std::vector<std::optional<int>>, size_t> uses;
    for (Communicator& communicator : communicators) {
        std::vector<Peer> peers;
        std::vector<std::optional<int>> numbers;
        for (const auto& entry : communicator.members) {
            peers.push_back(entry.second.peer);
            numbers.push_back(entry.second.peer.rank);
        }
        const bool has_all = size_t(communicator.size) == run.ranks.all.size();
        std::ranges::sort(numbers);
        if (has_all) numbers.clear();
        const size_t use = communicator.is_superseded ? 1 : ++uses[numbers];
        if (has_all && use == 1) continue;
        const std::string whose = has_all ? "all ranks" : wording::ranks(run, peers).name;
        communicator.name =
            use == 1 ? "the communicator of " + whose : fmt::format("communicator {} of {}", use, whose);
    }
}

// Any absent rank keeps a waiter stuck, and all would make the graph quadratic.
constexpr size_t kMostEdges = 8;

// Only for waits that last: on the way to a collective, some ranks are always ahead of others.
void add_dependencies(const RankActivity& activity, const Holdup& holdup,
                      const std::vector<Holdup::Waiter>& waiters, Run& run) {
    std::vector<ThreadId> absent;
    for (const Holdup::Absentee& absentee : holdup.absent) {
        if (absent.size() < kMostEdges) absent.push_back(activity.thread(absentee.peer));
    }
    for (const Holdup::Waiter& waiter : waiters) {
        if (!activity.has_waited_long(waiter.member->peer)) continue;
        Dependency dependency{activity.thread(waiter.member->peer), absent, false,
                              "waits in " + wording::call(run, *holdup.communicator, waiter.call),
                              Dependency::Link::collective};
        std::erase(dependency.on, dependency.waiter);
        if (!dependency.on.empty()) run.dependencies.push_back(std::move(dependency));
    }
}

// Without NCCL's records nothing says whom a collective needs. So only if all the other ranks are kept from
// it by locks, one of which a waiter may have.
void add_presumed_dependencies(const RankActivity& activity, Run& run) {
    std::vector<ThreadId> waiters;
    std::vector<ThreadId> absent;
    for (const Rank& rank : run.ranks.all) {
        if (!rank.thread || !activity.is_stalled({rank.number, *rank.thread})) return;
        const ThreadId id = activity.thread({rank.number, *rank.thread});
        if (rank.state == RankState::waiting) {
            waiters.push_back(id);
            continue;
        }
        const bool awaits_a_lock = run[id].wait && run[id].wait->kind == WaitKind::lock;
        if (!awaits_a_lock && run[id].sighting->awaited != Awaited::file_lock) return;
        if (absent.size() < kMostEdges) absent.push_back(id);
    }
    if (absent.empty()) return;
    for (const ThreadId id : waiters) {
        run.dependencies.push_back({id, absent, true, "waits in " + collective_call(run[stack_seen(run, id)]),
                                    Dependency::Link::collective});
    }
}

void describe_waits(const RankActivity& activity, const std::vector<Holdup>& holdups, Run& run) {
    for (const Holdup& holdup : holdups) {
        const std::vector<Holdup::Waiter> waiters = held_up(run, activity, holdup);
        if (waiters.empty()) continue;
        add_dependencies(activity, holdup, waiters, run);
        for (const Holdup::Absentee& absentee : holdup.absent) {
            Rank* rank = absentee.peer.rank ? &run.ranks.all[size_t(*absentee.peer.rank)] : nullptr;
            if (rank != nullptr && rank->state != RankState::waiting) rank->state = RankState::absent;
        }
        for (const Holdup::Waiter& waiter : waiters) {
            if (!waiter.member->peer.rank) continue;
            Rank& rank = run.ranks.all[size_t(*waiter.member->peer.rank)];
            if (rank.state == RankState::waiting) continue;
            rank.state = RankState::waiting;
            rank.doing = "waits in " + wording::call(run, *holdup.communicator, waiter.call);
        }
    }
}

void describe_ranks(const RankActivity& activity, bool has_nccl, Run& run) {
    std::vector<int> missing;
    for (Rank& rank : run.ranks.all) {
        if (!rank.thread) {
            rank.doing = "has no trace";
            missing.push_back(rank.number);
            continue;
        }
        const Peer peer{rank.number, *rank.thread};
        const Ending& ending = activity.process(peer).ending;
        rank.doing = wording::doing(run, activity, peer);
        if (ending.is_over() && !is_seen_stuck(run[activity.thread(peer)])) {
            rank.state = ending.is_clean() ? RankState::finished : RankState::failed;
        } else {
            const bool waits =
                !has_nccl && !collective_call(run[stack_seen(run, activity.thread(peer))]).empty();
            rank.state = waits ? RankState::waiting : RankState::working;
        }
    }
    if (missing.empty()) return;
    const wording::Subject who = wording::ranks(missing);
    run.damage.push_back(fmt::format("the {} of {} {} missing, of {} ranks in all", who("trace", "traces"),
                                     who.name, who("is", "are"), run.ranks.all.size()));
}

void state_blind_spots(const RankActivity& activity, const std::deque<Communicator>& communicators,
                       Run& run) {
    if (!std::ranges::all_of(communicators, &Communicator::is_comparable)) {
        run.damage.emplace_back(
            "ranks captured different NCCL operations into graphs, so those communicators are not compared");
    } else if (std::ranges::any_of(communicators, [](const Communicator& one) {
                   return one.members.begin()->second.captured != 0;
               })) {
        run.damage.emplace_back("NCCL operations that are replayed from graphs are not recorded");
    }
    const auto has_nccl_frames = [&](const Rank& rank) {
        return rank.thread &&
               std::ranges::any_of(run[stack_seen(run, activity.thread({rank.number, *rank.thread}))].frames,
                                   [](const Frame& frame) { return frame.function.starts_with("nccl"); });
    };
    const auto is_nccl_s = [](const Thread& thread) {
        return thread.name.starts_with("NCCL ") || thread.name.starts_with("pt_nccl");
    };
    if (communicators.empty() &&
        (std::ranges::any_of(run.ranks.all, has_nccl_frames) || std::ranges::any_of(run.threads, is_nccl_s)))
        run.damage.emplace_back("NCCL is in use but no call of it was seen, as when it is linked statically");
}

std::optional<ProcessId> first_failure(const Run& run) {
    std::optional<ProcessId> first;
    if (!run.ending().is_clean()) return first;
    for (const Rank& rank : run.ranks.all) {
        if (!rank.process) continue;
        // The bound is for a damaged trace, in which parents can form a loop.
        ProcessId top = *rank.process;
        for (size_t i = 0; run[top].parent && i < run.processes.size(); ++i) top = *run[top].parent;
        top = run.last_image(top);
        const Ending& ending = run[top].ending;
        if (ending.is_over() && !ending.is_clean() && (!first || ending.time < run[*first].ending.time))
            first = top;
    }
    return first;
}

}  // namespace

void add_ranks(const read::Recording& recording, Run& run) {
    join_ranks(read_communicators(recording, run), run);
    run.ranks.failure = first_failure(run);
}

void join_ranks(std::deque<Communicator> communicators, Run& run) {
    run.ranks = number_ranks(run, communicators);
    if (run.ranks.all.empty() && communicators.empty()) return;
    const RankActivity activity(run);
    describe_ranks(activity, !communicators.empty(), run);
    state_blind_spots(activity, communicators, run);
    if (communicators.empty()) return add_presumed_dependencies(activity, run);
    const auto collectives = std::make_shared<Collectives>();
    collectives->communicators = std::move(communicators);
    name_communicators(run, collectives->communicators);
    collectives->holdups = find_holdups(run, collectives->communicators);
    add_queued_ranks(run, activity, *collectives);
    describe_waits(activity, collectives->holdups, run);
    run.ranks.collectives = collectives;
}

std::string as_ranges(std::vector<int> numbers, size_t most) {
    std::ranges::sort(numbers);
    numbers.erase(std::unique(numbers.begin(), numbers.end()), numbers.end());
    std::vector<std::string> ranges;
    for (size_t first = 0, last = 0; first < numbers.size(); first = ++last) {
        if (ranges.size() == most) {
            ranges.push_back(fmt::format("{} more", numbers.size() - first));
            break;
        }
        while (last + 1 < numbers.size() && numbers[last + 1] - 1 == numbers[last]) ++last;
        if (last == first + 1) last = first;
        ranges.push_back(first == last ? std::to_string(numbers[first])
                                       : fmt::format("{}-{}", numbers[first], numbers[last]));
    }
    std::string text;
    for (size_t i = 0; i < ranges.size(); ++i)
        text += (i == 0 ? "" : i + 1 == ranges.size() ? " and " : ", ") + ranges[i];
    return text;
}

}  // namespace gputrace
