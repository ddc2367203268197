#include "analyzer/model/graph.h"

#include <algorithm>
#include <map>

namespace gputrace {
namespace {

// Tarjan's algorithm, with its own stack: a chain of waiters can be as long as there are threads.
class Components {
public:
    explicit Components(const Graph& graph)
        : graph_(graph), order_(graph.size()), low_(graph.size()), is_open_(graph.size()) {
        for (size_t node = 0; node < graph.size(); ++node) {
            if (order_[node] == 0) search_from(node);
        }
    }

    std::vector<std::vector<size_t>> cyclic;

private:
    void search_from(size_t root) {
        std::vector<std::pair<size_t, size_t>> path;  // a node, and how many of its edges have been followed
        const auto enter = [&](size_t node) {
            order_[node] = low_[node] = ++visited_;
            is_open_[node] = true;
            open_.push_back(node);
            path.emplace_back(node, 0);
        };
        for (enter(root); !path.empty();) {
            const size_t node = path.back().first;
            if (path.back().second < graph_[node].size()) {
                const size_t next = graph_[node][path.back().second++];
                if (is_open_[next]) low_[node] = std::min(low_[node], order_[next]);
                if (order_[next] == 0) enter(next);
                continue;
            }
            path.pop_back();
            if (!path.empty()) low_[path.back().first] = std::min(low_[path.back().first], low_[node]);
            if (low_[node] == order_[node]) close_component(node);
        }
    }

    void close_component(size_t root) {
        std::vector<size_t> members;
        while (is_open_[root]) {
            members.push_back(open_.back());
            is_open_[open_.back()] = false;
            open_.pop_back();
        }
        std::ranges::sort(members);
        if (members.size() > 1 || std::ranges::count(graph_[root], root) != 0)
            cyclic.push_back(std::move(members));
    }

    const Graph& graph_;
    std::vector<size_t> order_;
    std::vector<size_t> low_;
    std::vector<bool> is_open_;
    std::vector<size_t> open_;
    size_t visited_ = 0;
};

}  // namespace

std::vector<std::vector<size_t>> cyclic_components(const Graph& graph) { return Components(graph).cyclic; }

std::vector<size_t> shortest_cycle(const Graph& graph, size_t start) {
    std::map<size_t, size_t> reached_from;
    std::vector<size_t> queue{start};
    for (size_t i = 0; i < queue.size() && !reached_from.contains(start); ++i) {
        for (const size_t next : graph[queue[i]]) {
            if (reached_from.emplace(next, queue[i]).second) queue.push_back(next);
        }
    }
    if (!reached_from.contains(start)) return {};
    std::vector<size_t> cycle{reached_from[start]};
    while (cycle.back() != start) cycle.push_back(reached_from[cycle.back()]);
    std::ranges::reverse(cycle);
    return cycle;
}

}  // namespace gputrace
