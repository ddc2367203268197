// Growth on a device that has a leak's shape and a purpose: a model's layers, a data set, a sequence's cache.
#pragma once

#include "analyzer/model/run.h"

namespace gputrace {

bool is_planned(const Run& run, const Site& site);

// A data set is put on the device by a loop that does nothing else, and other lines then work with it.
bool was_preloaded(const Run& run, const Site& site);

// It grew in one go, and only then, before `time`, did the device get work.
bool came_before_the_work(const Run& run, const Site& site, Time time = Time::max());

// A list that the job's last phase has gathered, or that was emptied before, goes when its work is done.
bool was_freed_as_planned(const Run& run, const Site& site);

}  // namespace gputrace
