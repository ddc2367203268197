// Who waits for whom, as the trace ends.
#pragma once

#include <map>
#include <vector>

#include "analyzer/model/crews.h"
#include "analyzer/model/graph.h"
#include "analyzer/model/run.h"

namespace gputrace {

class WaitGraph {
public:
    struct Edge {
        ThreadId to;
        const Hold* hold;  // null for a join, a wait for a child, a reader behind a queued writer, and:
        const Dependency* dependency = nullptr;
    };

    explicit WaitGraph(const Run& run);

    // The threads that must move before this one can. A wait with a timeout has none.
    const std::vector<Edge>& edges(ThreadId waiter) const { return nodes_[size_t(waiter)].edges; }

    // A hold on the lock that this thread waits for, which nobody is left to release; or null.
    const Hold* dead_end(ThreadId waiter) const { return nodes_[size_t(waiter)].dead_end; }

    // All holds that keep this thread's lock from it, also if it waits with a timeout.
    std::vector<const Hold*> holds_against(ThreadId waiter) const;

    // Each group of threads that wait for each other.
    const std::vector<std::vector<ThreadId>>& deadlocks() const { return deadlocks_; }
    bool is_deadlocked(ThreadId thread) const { return nodes_[size_t(thread)].is_deadlocked; }

    // One cycle of a deadlock, in order: each waits for the next.
    std::vector<ThreadId> cycle_of(const std::vector<ThreadId>& deadlock) const;

    // The threads that can never move because `causes` cannot, nearest first. Idle ones are left out.
    std::vector<ThreadId> stuck_behind(const std::vector<ThreadId>& causes) const;

private:
    struct Node {
        std::vector<Edge> edges;
        std::vector<ThreadId> waiters;
        const Hold* dead_end = nullptr;
        bool needs_only_one = false;  // of its edges to move: a wait for any child
        bool is_deadlocked = false;
    };

    void add_lock_edges(ThreadId waiter, Node& node) const;
    void add_child_edges(const Thread& waiter, Node& node) const;
    bool could_be_signalled(ThreadId waiter, const Hold& hold) const;
    bool has_outlived(const Thread& waiter, const Ending& holder) const;
    std::vector<bool> find_stuck() const;

    const Run& run_;
    Crews crews_;
    std::multimap<LockId, const Hold*> holds_;
    std::multimap<LockId, ThreadId> queued_writers_;
    std::map<std::pair<ProcessId, uint64_t>, ThreadId> by_handle_;
    std::multimap<ProcessId, ProcessId> unreaped_children_;
    std::map<ProcessId, size_t> free_threads_;  // that could still post a semaphore
    std::vector<Node> nodes_;
    Graph stuck_edges_;
    std::vector<std::vector<ThreadId>> deadlocks_;
};

// The ways in which a call can wait for a lock: a condition variable's waiter needs its mutex back.
inline bool waits_for_lock(const Thread& thread) {
    return thread.wait && (thread.wait->kind == WaitKind::lock || thread.wait->kind == WaitKind::condition);
}

}  // namespace gputrace
