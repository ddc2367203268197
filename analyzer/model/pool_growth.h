// Growth in Python's pools and executors: one that starts is no leak, and one for each step is.
#pragma once

#include "analyzer/model/run.h"

namespace gputrace {

// For a site of threads: they were those of many pools, which only Python's exit has closed.
bool has_left_many_pools(const Run& run, const Site& site);

// Starting its workers can take a good while.
bool is_start_of_one_pool(const Run& run, const Site& site);

}  // namespace gputrace
