#pragma once

#include <map>
#include <string>

#include "analyzer/model/run.h"
#include "analyzer/read/recording.h"

namespace gputrace {

// Adds one image's devices, sites, failures and launches to the run.
void add_resources(const read::Image& image, ProcessId process,
                   const std::map<format::CallId, std::string>& call_names, Run& run);

}  // namespace gputrace
