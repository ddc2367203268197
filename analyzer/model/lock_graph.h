// The lock-order graph: an edge from A to B means that a thread took B while it held A.
#pragma once

#include <cstddef>
#include <vector>

#include "analyzer/model/run.h"
#include "analyzer/model/wait_graph.h"

namespace gputrace {

// One thread's evidence for an edge.
struct OrderStep {
    const OrderFact* fact;
    const LockUse* held;
};

struct OrderCycle {
    std::vector<OrderStep> steps;  // each takes the lock that the next holds
    bool is_one_thread = false;    // an inconsistent order, but no deadlock as long as it stays so
};

class LockGraph {
public:
    struct Node {
        LockUse lock;  // one use of it
        std::vector<size_t> edges;
    };
    struct Edge {
        size_t from;
        size_t to;
        std::vector<OrderStep> steps;
    };

    explicit LockGraph(const Run& run);

    // Also has the acquisitions that are still waiting, and which so left no fact.
    LockGraph(const Run& run, const WaitGraph& waits);

    LockGraph(const LockGraph&) = delete;
    LockGraph& operator=(const LockGraph&) = delete;

    const std::vector<Node>& nodes() const { return nodes_; }
    const std::vector<Edge>& edges() const { return edges_; }

    // Whether the edge is on any cycle, harmless or not.
    bool is_on_cycle(const Edge& edge) const {
        return component_[edge.from] != 0 && component_[edge.from] == component_[edge.to];
    }

    struct Search {
        std::vector<OrderCycle> cycles;  // shortest first
        bool is_exhaustive = true;
    };

    // The cycles that could deadlock: those that no gate lock, creation, join, barrier or pair of readers
    // makes harmless.
    Search find_possible_deadlocks() const;

private:
    void add_fact(const OrderFact& fact);
    size_t node_for(const LockUse& lock);
    void find_components();

    const Run& run_;
    std::vector<OrderFact> pending_;
    std::vector<Node> nodes_;
    std::vector<Edge> edges_;
    std::map<LockId, size_t> node_of_;
    std::map<std::pair<size_t, size_t>, size_t> edge_of_;
    std::vector<size_t> component_;  // 0 for a node on no cycle
};

}  // namespace gputrace
