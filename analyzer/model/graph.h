#pragma once

#include <cstddef>
#include <vector>

namespace gputrace {

// For each node, the nodes that it points to.
using Graph = std::vector<std::vector<size_t>>;

// The strongly connected components that contain a cycle, each in ascending order.
std::vector<std::vector<size_t>> cyclic_components(const Graph& graph);

// The nodes of a shortest cycle through `start`, beginning there; or nothing.
std::vector<size_t> shortest_cycle(const Graph& graph, size_t start);

}  // namespace gputrace
