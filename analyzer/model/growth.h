// Whether a call site keeps growing. Warm-up, caches that level off and sawtooth do not.
#pragma once

#include "analyzer/model/run.h"

namespace gputrace {

// Fewer new highs than this are no pattern.
inline constexpr uint64_t kSeveral = 10;
// More than a model has layers at one call site, or most pools have threads.
inline constexpr uint64_t kVeryMany = 100;
inline constexpr uint64_t kLargestPool = 256;
// Of host memory. Coarse samples give this much to within about a fifth.
inline constexpr uint64_t kClearOfCoarseNoise = 128 << 20;

// Such a site can be blamed for what is known otherwise, but is by itself no evidence of a leak.
bool is_coarsely_sampled(const Run& run, const Site& site);

// With other work, as in a loop.
bool takes_turns(const Site& site);

// The device was given work meanwhile, or other lines allocated and freed. Not so while a model is loaded.
bool has_grown_amid_work(const Run& run, const Site& site);

bool grew_until_memory_ran_out(const Run& run, const Site& site);

// The sum of that level over the like sites that began after this one's last rise.
uint64_t gained_after(const Run& run, const Site& site, uint64_t Site::*level);

// A site that stayed level for a quarter of its time or more, as if it had begun when it left that level.
std::optional<Site> late_part_of(const Site& site);

// Python frees what a loop has kept as the script ends. That is too late to count as releasing it.
Site before_teardown(const Run& run, Site site);

// `host_steps` is the last step of the clock that its process keeps for the host's resources.
bool is_growing(const Run& run, const Site& site, uint64_t host_steps);

// It grew with a loop's work for as long as there was any, and the job has been idle since. A server that
// leaks with each request looks so, but so does one that has converted its model layer by layer.
bool grew_until_idle(const Run& run, const Site& site, uint64_t host_steps);

bool is_importing(const Stack& stack);

}  // namespace gputrace
