// Kernels run later than they are launched. These are the launches that may be behind a fault or a wait.
#pragma once

#include <vector>

#include "analyzer/model/run.h"
#include "analyzer/read/image_file.h"

namespace gputrace {

// Those that no synchronize has shown to be over.
std::vector<format::LaunchRecord> pending_launches(const read::ImageFile& file);

// Latest first.
std::vector<const Launch*> launches_before(const Run& run, ProcessId process, std::optional<int> ordinal,
                                           Time time);

// Keeps the first of those that differ only in libraries' frames: one line can launch many kernels.
std::vector<const Launch*> one_for_each_place(const Run& run, const std::vector<const Launch*>& launches);

}  // namespace gputrace
