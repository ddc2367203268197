#include "analyzer/model/graph.h"

#include <algorithm>
#include <random>

#include "tests/unit/catch.h"

namespace gputrace {

TEST_CASE("a node is in a cyclic component exactly if a cycle goes through it") {
    std::mt19937 random(1);
    for (int round = 0; round < 200; ++round) {
        Graph graph(1 + random() % 12);
        for (size_t edges = random() % 18; edges > 0; --edges)
            graph[random() % graph.size()].push_back(random() % graph.size());
        const auto components = cyclic_components(graph);
        for (size_t node = 0; node < graph.size(); ++node) {
            const auto own = std::ranges::find_if(
                components, [&](const auto& c) { return std::ranges::count(c, node) == 1; });
            const std::vector<size_t> cycle = shortest_cycle(graph, node);
            REQUIRE(cycle.empty() == (own == components.end()));
            for (size_t i = 0; i < cycle.size(); ++i) {
                REQUIRE(std::ranges::count(*own, cycle[i]) == 1);
                REQUIRE(std::ranges::count(graph[cycle[i]], cycle[(i + 1) % cycle.size()]) != 0);
            }
        }
    }
}

TEST_CASE("a very long chain does not exhaust the stack") {
    Graph graph(300'000);
    for (size_t node = 0; node < graph.size(); ++node) graph[node].push_back((node + 1) % graph.size());
    CHECK(cyclic_components(graph).at(0).size() == graph.size());
}

}  // namespace gputrace
