// What each call site holds over time, and whether that keeps growing.
#pragma once

#include <vector>

#include "analyzer/model/run.h"

namespace gputrace {

struct Timeline {
    Site site;
    Time end{};  // of its process, or of what is known of it
    bool is_growing = false;

    uint64_t level_at(Time time) const;

    // The most that it held in (from, to].
    uint64_t highest_in(Time from, Time to) const;

    double growth_per_second() const;
};

// Whether PyTorch's allocator took this memory, to hand it out as tensors.
bool is_pool_segment(const Run& run, const Site& site);

// One per process, resource and stack as it reads: a compiler can make many call instructions of one
// line. Growing sites come first, and then those that hold most.
std::vector<Timeline> timelines_of(const Run& run);

}  // namespace gputrace
