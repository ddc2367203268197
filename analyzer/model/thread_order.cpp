#include "analyzer/model/thread_order.h"

#include <algorithm>

#include "analyzer/read/settings.h"

namespace gputrace {
namespace {

bool skipped_thread_hooks(const Process& process) {
    return read::skips(read::variable(process.environment, "GPUTRACE_SKIP"), "threads");
}

// Whether the threads that have used its barriers are just enough for them, so that all were in each round.
bool is_in_a_fixed_team(const Run& run, const Thread& thread) {
    // An order of more threads than this may have no record of some.
    constexpr uint32_t kLargest = 7;
    if (thread.team == 0 || thread.team > kLargest || run[thread.process].knows_threads_since != Time::min())
        return false;
    uint32_t members = 0;
    for (const Thread& other : run.threads) {
        if (other.process != thread.process || (other.barriers & thread.barriers) == 0) continue;
        if (other.barriers != thread.barriers || other.team != thread.team) return false;
        ++members;
    }
    return members == thread.team;
}

}  // namespace

ThreadOrder::ThreadOrder(const Run& run) : run_(run), created_by_(run.threads.size()) {
    for (size_t i = 0; i < run.threads.size(); ++i) {
        if (const auto creator = run.threads[i].creator) created_by_[size_t(*creator)].push_back(ThreadId(i));
    }
}

bool ThreadOrder::may_overlap(const OrderFact& a, const OrderFact& b) const {
    const OrderFact& earlier = a.time <= b.time ? a : b;
    const OrderFact& later = a.time <= b.time ? b : a;
    if (skipped_thread_hooks(run_[earlier.process]) || skipped_thread_hooks(run_[later.process]))
        return false;
    if (are_in_different_rounds(a, b)) return false;
    // Otherwise only a start or a join puts a thread after others, and this one has had neither since.
    if (earlier.time > later.since) return true;
    if (!earlier.thread || !later.thread) return false;
    // Made by thrd_create or by libc itself, at a point that no hook saw.
    if (!run_[*later.thread].creator && run_[later.process].main_thread != later.thread) return false;
    if (earlier.time <=
        std::max(run_[earlier.process].knows_threads_since, run_[later.process].knows_threads_since))
        return false;
    const std::map<ThreadId, Time>& ordered = followers(earlier);
    const auto found = ordered.find(*later.thread);
    return found == ordered.end() || found->second > later.time;
}

bool ThreadOrder::are_in_different_rounds(const OrderFact& a, const OrderFact& b) const {
    if (a.rounds == 0 || b.rounds == 0 || (a.rounds & b.rounds) != 0 || !a.thread || !b.thread ||
        a.process != b.process || run_[*a.thread].barriers != run_[*b.thread].barriers)
        return false;
    const auto [entry, is_new] = is_in_a_fixed_team_.try_emplace(*a.thread);
    if (is_new) entry->second = is_in_a_fixed_team(run_, run_[*a.thread]);
    return entry->second;
}

const std::map<ThreadId, Time>& ThreadOrder::followers(const OrderFact& fact) const {
    // Bounds the memory that a graph with many facts and many threads can take.
    if (followers_.size() > 512 && !followers_.contains(&fact)) followers_.clear();
    const auto [entry, is_new] = followers_.try_emplace(&fact);
    std::map<ThreadId, Time>& from = entry->second;
    std::vector<ThreadId> changed;
    const auto reach = [&](ThreadId thread, Time time) {
        const auto [known, is_first] = from.emplace(thread, time);
        if (!is_first && known->second <= time) return;
        known->second = time;
        changed.push_back(thread);
    };
    if (is_new && fact.thread) reach(*fact.thread, fact.time);
    while (!changed.empty()) {
        const ThreadId id = changed.back();
        changed.pop_back();
        for (const ThreadId child : created_by_[size_t(id)]) {
            if (run_[child].created >= from[id]) reach(child, run_[child].created);
        }
        // Reaping a process follows all of its threads.
        for (const std::optional<ThreadId> ending :
             {std::optional(id), run_[run_.last_image(run_[id].process)].main_thread}) {
            if (!ending || !run_[*ending].joiner) continue;
            const ThreadId joiner = *run_[*ending].joiner;
            if (ending == id || run_[joiner].process != run_[*ending].process)
                reach(joiner, run_[*ending].joined);
        }
    }
    return from;
}

}  // namespace gputrace
