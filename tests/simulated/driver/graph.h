// Graphs: lists of captured work, which a launch does in order.
#pragma once

#include "tests/simulated/driver/state.h"

namespace simulated {

CUgraph create_graph();
CUresult destroy_graph(CUgraph graph);

}  // namespace simulated
