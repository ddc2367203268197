// Executable CUDA graphs pile up by design: a server captures one for each shape. Their replays tell that
// from a leak.
#pragma once

#include "analyzer/model/run.h"

namespace gputrace {

// For a site of graphs: each was launched about once, just after it was made.
bool are_graphs_lost(const Run& run, const Site& site);

// For any other: it grew while graphs were captured, and stopped when their replays began.
bool is_for_its_graphs(const Run& run, const Site& site);

}  // namespace gputrace
