// Whether a call site keeps growing. Warm-up, caches that level off and sawtooth do not.
#pragma once

#include "analyzer/model/run.h"

namespace gputrace {

// With other work, as in a loop.
bool takes_turns(const Site& site);

// A data set is put on the device by a loop that does nothing else, and other lines then work with it.
bool was_preloaded(const Run& run, const Site& site);

// It grew in one go, and only then, before `time`, did the device get work.
bool came_before_the_work(const Run& run, const Site& site, Time time = Time::max());

// The sum of that level over the like sites that began after this one's last rise.
uint64_t gained_after(const Run& run, const Site& site, uint64_t Site::*level);

// Python frees what a loop has kept as the script ends. That is too late to count as releasing it.
Site before_teardown(const Run& run, Site site);

// `host_steps` is the last step of the clock that its process keeps for the host's resources.
bool is_growing(const Run& run, const Site& site, uint64_t host_steps);

bool is_importing(const Stack& stack);

}  // namespace gputrace
