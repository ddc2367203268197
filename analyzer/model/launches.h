// Kernels run later than they are launched. These are the launches that may be behind a fault or a wait.
#pragma once

#include <span>
#include <utility>
#include <vector>

#include "analyzer/model/run.h"
#include "analyzer/read/image_file.h"

namespace gputrace {

// By time, each with whether a synchronize has shown it to be over.
std::vector<std::pair<format::LaunchRecord, bool>> last_launches(const read::ImageFile& file);

// Of those on record, in (from, to].
std::span<const Launch> launches_between(const Run& run, ProcessId process, Time from, Time to = Time::max());

// Those that may not be over, and did not go with an earlier context; latest first.
std::vector<const Launch*> launches_before(const Run& run, ProcessId process, std::optional<int> ordinal,
                                           Time time);

// Keeps the first of those that differ only in libraries' frames: one line can launch many kernels.
std::vector<const Launch*> one_for_each_place(const Run& run, const std::vector<const Launch*>& launches);

// On its device, and shown to be over by a synchronize.
size_t launches_done_since(const Run& run, const Failure& failure, Time to = Time::max());

bool has_launched_since(const Run& run, ThreadId thread, Time time);

}  // namespace gputrace
