#include "analyzer/model/rank_numbers.h"

#include <algorithm>
#include <set>

#include "analyzer/model/pool_stacks.h"
#include "analyzer/model/rank_activity.h"
#include "analyzer/read/launcher.h"

namespace gputrace {
namespace {

std::vector<Rank> empty_ranks(size_t count) {
    std::vector<Rank> ranks(count);
    for (size_t i = 0; i < count; ++i) ranks[i].number = int(i);
    return ranks;
}

void assign(const Run& run, Rank& rank, ThreadId thread) {
    rank.thread = thread;
    rank.process = run[thread].process;
}

// The launcher's view of each process that belongs to the latest job.
std::map<ProcessId, read::Launched> latest_launch(const Run& run) {
    std::map<ProcessId, read::Launched> launched;
    std::optional<read::Launched> latest;
    for (size_t i = 0; i < run.processes.size(); ++i) {
        const std::optional<read::Launched> own = read::launched_as(run.processes[i].environment);
        if (!own || run.profiling.owns(ProcessId(i))) continue;
        launched.emplace(ProcessId(i), *own);
        if (!latest || own->precedence <= latest->precedence) latest = own;
    }
    std::erase_if(launched, [&](const auto& entry) {
        return entry.second.precedence != latest->precedence || entry.second.size != latest->size;
    });
    return launched;
}

// A rank's variables are inherited by its wrapper scripts, its workers and its helpers. Of those that
// descend from the last process started as that rank, it is the one that uses NCCL or gloo, or has most
// threads.
Ranks ranks_by_launcher(const Run& run, const std::deque<Communicator>& communicators) {
    const std::map<ProcessId, read::Launched> launched = latest_launch(run);
    if (launched.empty()) return {};
    std::map<ProcessId, size_t> weights;
    for (const Thread& thread : run.threads) ++weights[thread.process];
    for (const Thread& thread : run.threads) {
        if (serves_a_process_group(run, thread)) weights[thread.process] = SIZE_MAX - 1;
    }
    for (const Communicator& communicator : communicators) {
        for (const auto& entry : communicator.members) weights[entry.second.process] = SIZE_MAX;
    }
    const auto merit = [&](ProcessId id) {
        const std::optional<Wait>& wait = run[*run[id].main_thread].wait;
        return std::pair(weights[id], !wait || wait->kind != WaitKind::child);
    };
    const read::Launched& any = launched.begin()->second;
    Ranks ranks{empty_ranks(size_t(any.size)), any.variable, nullptr};
    std::map<ProcessId, ProcessId> tops;
    std::map<int, ProcessId> latest_top;
    for (const auto& [id, own] : launched) {
        const std::optional<ProcessId> parent = run[id].parent;
        const bool is_inherited = parent && tops.contains(*parent) && launched.at(*parent).rank == own.rank;
        const ProcessId top = tops[id] = is_inherited ? tops[*parent] : run.last_image(id);
        if (!is_inherited) latest_top[own.rank] = top;
    }
    for (const auto& [id, own] : launched) {
        if (tops[id] != latest_top[own.rank] || run[id].replaced_by || !run[id].main_thread) continue;
        Rank& rank = ranks.all[size_t(own.rank)];
        const bool is_rerun = rank.process && weights[id] == SIZE_MAX && run[*rank.process].ending.is_over();
        // A Manager starts a thread for each client.
        const bool is_manager = is_in_manager(run[run[*run[id].main_thread].creation_stack], "start");
        if (!rank.process || (merit(id) > merit(*rank.process) && !is_manager) || is_rerun)
            assign(run, rank, *run[id].main_thread);
    }
    return ranks;
}

// A rank that asks for another size than most has a communicator to itself.
bool is_outvoted(const Communicator& own, const std::deque<Communicator>& communicators) {
    const auto is_being_created = [](const Communicator& one) {
        return std::ssize(one.members) < one.size &&
               one.members.begin()->second.state == CommunicatorState::creating;
    };
    return is_being_created(own) && std::ranges::any_of(communicators, [&](const Communicator& other) {
               return other.size < own.size && other.members.size() > own.members.size() &&
                      is_being_created(other);
           });
}

// The last of the largest, unless the same ranks made an earlier one: a framework's first has their numbers.
const Communicator* world_of(const std::deque<Communicator>& communicators) {
    const Communicator* world = nullptr;
    std::set<ProcessId> processes;
    for (const Communicator& communicator : communicators) {
        if (communicator.is_derived || (world != nullptr && communicator.size < world->size) ||
            is_outvoted(communicator, communicators))
            continue;
        const bool has_same_ranks = world != nullptr && communicator.size == world->size &&
                                    processes.contains(communicator.members.begin()->second.process);
        if (has_same_ranks) continue;
        world = &communicator;
        processes.clear();
        for (const auto& entry : world->members) processes.insert(entry.second.process);
    }
    return world;
}

Ranks ranks_by_nccl(const Run& run, const Communicator& world) {
    Ranks ranks{empty_ranks(size_t(world.size)), "NCCL", nullptr};
    std::set<ThreadId> known;
    std::vector<ThreadId> threads;
    for (const auto& [number, member] : world.members) {
        assign(run, ranks.all[size_t(number)], member.peer.thread);
        if (known.insert(member.peer.thread).second) threads.push_back(member.peer.thread);
    }
    // A rank that never began to initialize is known only as the sibling of those that did.
    if (int(world.members.size()) == world.size ||
        world.members.begin()->second.state == CommunicatorState::ready)
        return ranks;
    std::vector<ThreadId> others = with_siblings(run, threads);
    std::erase_if(others, [&](ThreadId thread) { return known.contains(thread); });
    if (others.size() + world.members.size() != size_t(world.size)) return ranks;
    auto next = others.begin();
    for (Rank& rank : ranks.all) {
        if (!rank.process) assign(run, rank, *next++);
    }
    return ranks;
}

Ranks ranks_by_stack(const Run& run) {
    std::vector<ThreadId> inside;
    for (const Process& process : run.processes) {
        if (!process.main_thread || process.replaced_by || process.ending.is_clean()) continue;
        if (!collective_call(run[stack_seen(run, *process.main_thread)]).empty())
            inside.push_back(*process.main_thread);
    }
    const std::vector<ThreadId> threads = with_siblings(run, inside);
    Ranks ranks{empty_ranks(threads.size() > 1 ? threads.size() : 0), "", nullptr};
    for (Rank& rank : ranks.all) assign(run, rank, threads[size_t(rank.number)]);
    return ranks;
}

bool has_processes_of(const Communicator& whole, const Communicator& part) {
    std::set<ProcessId> processes;
    for (const auto& entry : whole.members) processes.insert(entry.second.process);
    return std::ranges::all_of(part.members,
                               [&](const auto& entry) { return processes.contains(entry.second.process); });
}

// One process's part in the last few collectives that all members of a communicator have entered.
struct Work {
    const Communicator* communicator;
    Time created;
    Time since;
};

std::multimap<ProcessId, Work> recent_work(const std::deque<Communicator>& communicators) {
    constexpr uint64_t kMany = 16;
    std::multimap<ProcessId, Work> work;
    for (const Communicator& communicator : communicators) {
        const uint64_t complete = communicator.entered_by_all();
        for (const auto& [number, member] : communicator.members) {
            const CollectiveCall* call =
                complete > kMany ? member.collectives.from(complete - kMany) : nullptr;
            if (call != nullptr && call->position < complete)
                work.emplace(member.process, Work{&communicator, member.created, call->time});
        }
    }
    return work;
}

// With everyone, or in a communicator that was made because of the wait, as a shrunk one is. In an older
// group of a few, it may only be saving a last checkpoint.
bool has_worked_on(const std::multimap<ProcessId, Work>& work, const Communicator& aborted,
                   const Member& member) {
    const CollectiveCall* last = member.last_call();
    const auto [begin, end] = work.equal_range(member.process);
    return std::any_of(begin, end, [&](const auto& entry) {
        const Work& later = entry.second;
        return later.since > member.ended && ((last != nullptr && later.created > last->time) ||
                                              has_processes_of(*later.communicator, aborted));
    });
}

// Those who aborted it have since worked on another. A new one's first collective may only be a clean-up's.
void supersede_aborted(std::deque<Communicator>& communicators) {
    const std::multimap<ProcessId, Work> work = recent_work(communicators);
    std::map<ProcessId, Time> last_start;
    for (const Communicator& communicator : communicators) {
        for (const auto& [number, member] : communicator.members) {
            if (member.collectives.count() > 1)
                last_start[member.process] = std::max(last_start[member.process], member.created);
        }
    }
    for (Communicator& communicator : communicators) {
        size_t aborted = 0;
        size_t gone_on = 0;
        for (const auto& [number, member] : communicator.members) {
            if (member.state != CommunicatorState::aborted) continue;
            ++aborted;
            if (last_start[member.process] > member.ended || has_worked_on(work, communicator, member))
                ++gone_on;
        }
        if (aborted != 0 && gone_on == aborted) communicator.is_superseded = true;
    }
}

// Where a process has several ranks, the device tells them apart.
void number_members(const Ranks& ranks, const Communicator* world, std::deque<Communicator>& communicators) {
    std::map<ProcessId, std::optional<int>> by_process;
    for (const Rank& rank : ranks.all) {
        if (!rank.process) continue;
        const auto [entry, is_only] = by_process.emplace(*rank.process, rank.number);
        if (!is_only) entry->second.reset();
    }
    std::map<std::pair<ProcessId, int>, int> by_device;
    if (world != nullptr) {
        for (const auto& [number, member] : world->members)
            by_device.emplace(std::pair(member.process, member.device), number);
    }
    for (Communicator& communicator : communicators) {
        communicator.is_superseded = !ranks.all.empty();
        for (auto& [number, member] : communicator.members) {
            const auto on_device = by_device.find({member.process, member.device});
            if (&communicator == world) {
                member.peer.rank = number;
            } else if (on_device != by_device.end()) {
                member.peer.rank = on_device->second;
            } else if (by_process.contains(member.process)) {
                member.peer.rank = by_process[member.process];
            }
            if (by_process.contains(member.process)) communicator.is_superseded = false;
        }
    }
    supersede_aborted(communicators);
}

// Whether one process is several ranks of `world`, so that the launcher counts something else.
bool shares_processes(const Communicator& world) {
    std::set<ProcessId> processes;
    for (const auto& entry : world.members) processes.insert(entry.second.process);
    return processes.size() != world.members.size();
}

}  // namespace

Ranks number_ranks(const Run& run, std::deque<Communicator>& communicators) {
    Ranks ranks = ranks_by_launcher(run, communicators);
    const Communicator* world = world_of(communicators);
    // An elastic job can have been larger in an earlier attempt.
    const bool is_current =
        world != nullptr && std::ranges::any_of(world->members, [&](const auto& entry) {
            return !run[entry.second.process].ending.is_over() ||
                   std::ranges::count(ranks.all, entry.second.process, &Rank::process) != 0;
        });
    const bool prefers_nccl =
        world != nullptr && world->size > 1 &&
        (ranks.all.empty() ||
         (is_current && (size_t(world->size) > ranks.all.size() || shares_processes(*world))));
    if (prefers_nccl) ranks = ranks_by_nccl(run, *world);
    if (ranks.all.empty() && communicators.empty()) ranks = ranks_by_stack(run);
    number_members(ranks, prefers_nccl ? world : nullptr, communicators);
    return ranks;
}

std::vector<ThreadId> with_siblings(const Run& run, const std::vector<ThreadId>& threads) {
    if (threads.empty()) return {};
    // Of a process, it is the first image that its parent created.
    std::map<ProcessId, ProcessId> first_images;
    for (size_t i = 0; i < run.processes.size(); ++i)
        first_images.emplace(run.last_image(ProcessId(i)), ProcessId(i));
    using Origin = std::tuple<std::optional<ThreadId>, format::StackId, std::string>;
    const auto origin_of = [&](ThreadId id) {
        const Process& process = run[run[id].process];
        const bool is_main = process.main_thread == id && first_images.contains(run[id].process);
        const Thread& first =
            is_main ? run[run[first_images[run[id].process]].main_thread.value_or(id)] : run[id];
        return Origin(first.creator, first.creation_stack.id, std::string(process.program()));
    };
    std::set<Origin> origins;
    Time earliest = Time::max();
    for (const ThreadId id : threads) {
        if (run[id].creator) origins.insert(origin_of(id));
        earliest = std::min(earliest, run[id].created);
    }
    std::set<ThreadId> family(threads.begin(), threads.end());
    for (size_t i = 0; i < run.threads.size(); ++i) {
        const Thread& thread = run.threads[i];
        const Process& process = run[thread.process];
        const Time ended =
            thread.ended.value_or(process.ending.is_over() ? process.ending.time : Time::max());
        if (thread.creator && !process.replaced_by && ended > earliest &&
            origins.contains(origin_of(ThreadId(i))))
            family.insert(ThreadId(i));
    }
    return {family.begin(), family.end()};
}

}  // namespace gputrace
