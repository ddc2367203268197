#pragma once

#include <map>
#include <string>

#include "analyzer/model/run.h"
#include "analyzer/read/recording.h"

namespace gputrace {

// `recording` must outlive the result.
Run build_run(const read::Recording& recording);

// The value of a shared lock's LockId. Hosts that were set up alike give their files the same numbers.
uint64_t on_host(const format::FileHeader& header, format::LockId id);

std::map<format::CallId, std::string> call_names(const read::Image& image);

}  // namespace gputrace
