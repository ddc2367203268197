// Which run folders are parts of one job. Each host's launcher, or each rank, can have begun a run of its
// own.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "analyzer/read/trace_folder.h"

namespace gputrace::read {

// The run with this id, or if that is empty the newest, and all other parts of its job in these traces. A
// trace that has no part of it adds its own newest run.
std::vector<RunFolder> choose_job(const std::vector<std::filesystem::path>& traces, const std::string& id);

}  // namespace gputrace::read
