// What each call site holds over time, and whether that keeps growing.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "analyzer/model/run.h"

namespace gputrace {

// The limit that a site will reach first, or did reach.
struct Ceiling {
    std::string name;    // "RLIMIT_NOFILE of 1024"
    uint64_t level = 0;  // of this site at which it is reached, if all else stays as it is
};

struct Timeline {
    Site site;
    Time end{};                       // of its process, or of what is known of it
    bool is_before_teardown = false;  // `site` is as it was at its last rise
    bool is_growing = false;
    bool grew_until_idle = false;                   // instead
    std::optional<Ceiling> ceiling = std::nullopt;  // of a site that grows or failed, where one is known
    std::optional<Time> failure = std::nullopt;     // when its process was last refused more of this
    std::optional<Time> late_start = std::nullopt;  // of its growth, if it was level for long before

    Time growing_time() const { return site.last_rise - late_start.value_or(site.first); }
    uint64_t level_at(Time time) const;

    // The most that it held in (from, to].
    uint64_t highest_in(Time from, Time to) const;

    double growth_per_second() const;

    // From `end`, at the rate so far. None unless it grows towards a ceiling.
    std::optional<Time> time_to_ceiling() const;
};

// "1.5 MiB/s", "12/h"
std::string rate_of(const Timeline& timeline);

// Equal for the stacks that pass through one line of the user's, whatever a library does below it.
std::string signature_of_line(const Stack& stack);

uint64_t level_of(const Site& site, Time time);

// Whether PyTorch's allocator took this memory, to hand it out as tensors.
bool is_pool_segment(const Run& run, const Site& site);

// One per process, resource and stack as it reads: a compiler can make many call instructions of one
// line. Host memory has one for each stack of the user's own code, and a line that leaks device memory
// through many stacks has one for all. Growing sites come first, and then those that hold most.
std::vector<Timeline> timelines_of(const Run& run);

}  // namespace gputrace
