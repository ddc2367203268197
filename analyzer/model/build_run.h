#pragma once

#include <map>
#include <string>

#include "analyzer/model/run.h"
#include "analyzer/read/recording.h"

namespace gputrace {

// `recording` must outlive the result.
Run build_run(const read::Recording& recording);

std::map<format::CallId, std::string> call_names(const read::Image& image);

}  // namespace gputrace
