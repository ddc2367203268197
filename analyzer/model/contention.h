#pragma once

#include <vector>

#include "analyzer/model/run.h"

namespace gputrace {

// Totals by lock, longest waited for first. Each has the stack that waited most.
std::vector<Contention> most_contended(const Run& run);

}  // namespace gputrace
