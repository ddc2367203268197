#include "analyzer/model/lock_graph.h"

#include <algorithm>
#include <set>

#include "analyzer/model/graph.h"
#include "analyzer/model/thread_order.h"

namespace gputrace {
namespace {

bool is_lock(const Run& run, const LockUse& use) {
    return !may_be_signal(use.kind) ||
           (run[use.stack.process].knows_all_semaphores && !run.is_noted(use, format::kNotALock));
}

bool both_read(const LockUse& a, const LockUse& b) {
    return a.mode == LockMode::read && b.mode == LockMode::read;
}

bool same_thread(const OrderFact& a, const OrderFact& b) {
    return a.process == b.process && a.tid == b.tid && a.thread == b.thread;
}

// Extends paths edge by edge, and gives one up as soon as two of its steps cannot happen together.
class CycleSearch {
public:
    CycleSearch(const Run& run, const LockGraph& graph) : run_(run), graph_(graph), order_(run) {}

    LockGraph::Search search() {
        for (const bool one_thread : {false, true}) {
            is_one_thread_ = one_thread;
            budget_ = kBudget;
            // Short cycles first, so that they are found even if the budget runs out. One that reaches
            // the limit shows that there may be longer ones.
            for (length_ = 2, reached_length_ = true; reached_length_ && budget_ > 0; ++length_) {
                reached_length_ = false;
                for (start_ = 0; start_ < graph_.nodes().size(); ++start_) extend(start_);
            }
            if (!one_thread) found_.is_exhaustive = budget_ > 0;
        }
        return found_;
    }

private:
    static constexpr int64_t kBudget = 3'000'000;
    static constexpr size_t kMostCycles = 200;

    // Readers get past each other, unless a writer can queue between them.
    bool blocks(const LockUse& held, const LockUse& wanted) const {
        return !both_read(held, wanted) ||
               (wanted.has(format::kPrefersWriters) && run_.is_noted(wanted, format::kHasWriter));
    }

    bool share_a_gate(const OrderFact& a, const OrderFact& b) const {
        if (a.is_under_gil && b.is_under_gil && a.process == b.process) return true;
        return std::ranges::any_of(a.held, [&](const LockUse& mine) {
            // A semaphore that later served as a signal may well have been a gate at the time.
            return std::ranges::any_of(b.held, [&](const LockUse& theirs) {
                return mine.id == theirs.id && !both_read(mine, theirs);
            });
        });
    }

    bool fits(const OrderStep& step) const {
        if (!path_.empty() && !blocks(*step.held, path_.back().fact->taken)) return false;
        return std::ranges::all_of(path_, [&](const OrderStep& other) {
            if (same_thread(*step.fact, *other.fact) != is_one_thread_ ||
                share_a_gate(*step.fact, *other.fact))
                return false;
            return is_one_thread_ || order_.may_overlap(*step.fact, *other.fact);
        });
    }

    // Each cycle is found once, from its lowest node.
    void extend(size_t node) {
        const bool is_last = path_.size() + 1 == length_;
        for (const size_t index : graph_.nodes()[node].edges) {
            const LockGraph::Edge& edge = graph_.edges()[index];
            if (!graph_.is_on_cycle(edge) || edge.to < start_ || (edge.to == start_ && !is_last)) continue;
            if (edge.to != start_ && std::ranges::count(visited_, edge.to) != 0) continue;
            visited_.push_back(edge.to);
            for (const OrderStep& step : edge.steps) {
                budget_ -= int64_t(path_.size()) + 1;
                if (budget_ <= 0 || (edge.to != start_ && is_last && reached_length_)) break;
                if (!fits(step)) continue;
                path_.push_back(step);
                if (!is_last) extend(edge.to);
                if (is_last && edge.to == start_) close_cycle();
                reached_length_ = reached_length_ || (is_last && edge.to != start_);
                path_.pop_back();
            }
            visited_.pop_back();
        }
    }

    void close_cycle() {
        if (!blocks(*path_.front().held, path_.back().fact->taken) || found_.cycles.size() >= kMostCycles)
            return;
        // The same locks by other threads, or the same lines on other locks, are the same mistake.
        std::set<StackRef> stacks;
        for (const OrderStep& step : path_) stacks.insert(step.fact->taken.stack);
        if (seen_locks_.contains(visited_)) return;
        seen_locks_.insert(visited_);
        if (seen_stacks_.insert(stacks).second) found_.cycles.push_back({path_, is_one_thread_});
    }

    const Run& run_;
    const LockGraph& graph_;
    ThreadOrder order_;
    bool is_one_thread_ = false;
    bool reached_length_ = false;
    int64_t budget_ = 0;
    size_t length_ = 0;
    size_t start_ = 0;
    std::vector<OrderStep> path_;
    std::vector<size_t> visited_;
    std::set<std::vector<size_t>> seen_locks_;
    std::set<std::set<StackRef>> seen_stacks_;
    LockGraph::Search found_;
};

// Holds and waits name most locks by address. The lock that has it now is the last that had it in a fact.
std::vector<OrderFact> pending_facts(const Run& run, const WaitGraph& waits) {
    std::map<LockId, std::pair<Time, LockId>> latest;
    const auto remember = [&](const OrderFact& fact, const LockUse& use) {
        auto& known = latest[{LockId::Basis::address, fact.process, use.address}];
        known = std::max(known, {fact.time, use.id});
    };
    for (const OrderFact& fact : run.order_facts) {
        remember(fact, fact.taken);
        for (const LockUse& held : fact.held) remember(fact, held);
    }
    const auto identified = [&](LockUse use) {
        if (const auto known = latest.find(use.id); known != latest.end()) use.id = known->second.second;
        return use;
    };
    std::map<ThreadId, OrderFact> by_thread;
    for (const Hold& hold : run.holds) {
        if (hold.state != HolderState::running || !hold.holder) continue;
        const Thread& thread = run[*hold.holder];
        if (!waits_for_lock(thread) || waits.edges(*hold.holder).empty()) continue;
        const Wait& wait = *thread.wait;
        const OrderFact fact{thread.process, hold.holder,           thread.tid, wait.since,
                             wait.since,     identified(wait.lock), {}};
        by_thread.try_emplace(*hold.holder, fact).first->second.held.push_back(identified(hold.lock));
    }
    std::vector<OrderFact> facts;
    facts.reserve(by_thread.size());
    for (auto& [thread, fact] : by_thread) facts.push_back(std::move(fact));
    return facts;
}

}  // namespace

LockGraph::LockGraph(const Run& run) : run_(run) {
    for (const OrderFact& fact : run.order_facts) add_fact(fact);
    find_components();
}

LockGraph::LockGraph(const Run& run, const WaitGraph& waits) : LockGraph(run) {
    pending_ = pending_facts(run, waits);
    for (const OrderFact& fact : pending_) add_fact(fact);
    find_components();
}

size_t LockGraph::node_for(const LockUse& lock) {
    const auto [entry, is_new] = node_of_.emplace(lock.id, nodes_.size());
    if (is_new) nodes_.push_back({lock, {}});
    return entry->second;
}

void LockGraph::add_fact(const OrderFact& fact) {
    for (const LockUse& held : fact.held) {
        if (held.id == fact.taken.id || !is_lock(run_, held) || !is_lock(run_, fact.taken)) continue;
        const size_t from = node_for(held);
        const size_t to = node_for(fact.taken);
        const auto [entry, is_new] = edge_of_.emplace(std::pair(from, to), edges_.size());
        if (is_new) {
            nodes_[from].edges.push_back(edges_.size());
            edges_.push_back({from, to, {}});
        }
        edges_[entry->second].steps.push_back({&fact, &held});
    }
}

void LockGraph::find_components() {
    Graph graph(nodes_.size());
    for (const Edge& edge : edges_) graph[edge.from].push_back(edge.to);
    component_.assign(nodes_.size(), 0);
    size_t number = 0;
    for (const std::vector<size_t>& members : cyclic_components(graph)) {
        ++number;
        for (const size_t member : members) component_[member] = number;
    }
}

LockGraph::Search LockGraph::find_possible_deadlocks() const { return CycleSearch(run_, *this).search(); }

}  // namespace gputrace
