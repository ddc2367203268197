#include "analyzer/model/timelines.h"

#include <algorithm>
#include <map>
#include <set>
#include <tuple>

namespace gputrace {
namespace {

using namespace std::chrono_literals;

// Fewer new highs than this are no pattern.
constexpr uint64_t kSeveral = 10;
// More than a model has layers at one call site, or most pools have threads.
constexpr uint64_t kVeryMany = 100;
constexpr uint64_t kLargestPool = 256;

uint64_t level_of(const Site& site, Time time) {
    const auto after = std::ranges::upper_bound(site.samples, time, {}, &Sample::time);
    return after == site.samples.begin() ? 0 : after[-1].level;
}

// How much of what it held at `time` it never let go of. A sawtooth has none.
uint64_t kept_since(const Site& site, Time time) {
    uint64_t kept = level_of(site, time);
    for (const Sample& sample : site.samples) {
        if (sample.time > time) kept = std::min(kept, sample.low);
    }
    return kept;
}

// Grew in each later quarter of its growing time, and had not slowed to a trickle as a filling cache does.
bool grew_steadily(const Site& site) {
    const Time span = site.last_rise - site.first;
    uint64_t kept[5] = {};
    for (int quarter = 1; quarter < 4; ++quarter)
        kept[quarter] = kept_since(site, site.first + span / 4 * quarter);
    kept[4] = site.live;
    return kept[1] < kept[2] && kept[2] < kept[3] && kept[3] < kept[4] &&
           kept[4] - kept[3] >= (kept[4] - kept[1]) / 10;
}

// Judged by both clocks: time passes in steps that acquire nothing, and steps pass in no time.
bool grew_until_the_end(const Site& site, const Process& process) {
    Time quiet = process.ending.time - site.last_rise;
    // Nobody saw it go, so it lived on for a while. Long enough, at least, for starting a pool not to count.
    if (process.ending.kind == Ending::Kind::unknown) {
        quiet += site.resource == Resource::thread && site.rises <= kLargestPool ? 250ms : 25ms;
    }
    const uint64_t quiet_steps = process.acquisitions - std::min(process.acquisitions, site.last_rise_step);
    // A framework allocates tensors for all that it does, and then takes its time to exit.
    if (site.resource == Resource::tensor) quiet = {};
    return quiet <= std::max<Time>((site.last_rise - site.first) / 2, 1ms) &&
           quiet_steps <= (site.last_rise_step - site.first_step) / 2;
}

bool grew_until_memory_ran_out(const Run& run, const Site& site) {
    return std::ranges::any_of(run.failures, [&](const Failure& failure) {
        return failure.kind == FailureKind::out_of_memory && failure.stack.process == site.stack.process &&
               failure.device == site.device && failure.later_successes == 0 &&
               failure.time >= site.last_rise;
    });
}

bool is_growing(const Run& run, const Site& site) {
    const Process& process = run[site.stack.process];
    if (site.rises < kSeveral || site.live < site.peak / 2 || !grew_until_the_end(site, process))
        return false;
    // Growth that is over in a blink has the scheduler's shape, not the program's. It counts only if it
    // is plainly a loop's: very long, taking turns with other work, or ended by a full device.
    const Time span = site.last_rise - site.first;
    const bool takes_turns = site.last_rise_step - site.first_step >= site.rises * 3 / 2;
    const bool is_a_loop = takes_turns || grew_until_memory_ran_out(run, site) ||
                           site.rises >= (is_measured_in_bytes(site.resource) ? kVeryMany : kLargestPool + 1);
    return is_a_loop ? span < 250ms || grew_steadily(site) : span >= 10ms && grew_steadily(site);
}

// Python frees what a loop has kept as the script ends. That is too late to count as releasing it.
Site before_teardown(Site site) {
    if (site.resource != Resource::tensor || site.live >= site.peak / 2) return site;
    std::erase_if(site.samples, [&](const Sample& sample) { return sample.time >= site.last_rise; });
    site.samples.push_back({site.last_rise, site.peak, site.peak, site.peak});
    site.live = site.peak;
    site.live_count = site.count_at_peak;
    return site;
}

void merge_into(Site& site, const Site& other) {
    std::vector<Sample> samples;
    const auto add_shifted = [&](const Site& source, const Site& base) {
        for (const Sample& sample : source.samples) {
            const uint64_t under = level_of(base, sample.time);
            samples.push_back({sample.time, sample.level + under, sample.low + under, sample.high + under});
        }
    };
    add_shifted(site, other);
    add_shifted(other, site);
    std::ranges::stable_sort(samples, {}, &Sample::time);
    site.samples = std::move(samples);
    site.live += other.live;
    site.live_count += other.live_count;
    site.live_at_failure += other.live_at_failure;
    site.count_at_failure += other.count_at_failure;
    site.count_at_peak += other.count_at_peak;
    site.acquired_count += other.acquired_count;
    site.peak = std::max({site.peak, other.peak, std::ranges::max(site.samples, {}, &Sample::high).high});
    site.rises += other.rises;
    site.first = std::min(site.first, other.first);
    site.first_step = std::min(site.first_step, other.first_step);
    site.last_rise = std::max(site.last_rise, other.last_rise);
    site.last_rise_step = std::max(site.last_rise_step, other.last_rise_step);
}

}  // namespace

uint64_t Timeline::level_at(Time time) const { return level_of(site, time); }

uint64_t Timeline::highest_in(Time from, Time to) const {
    uint64_t highest = level_at(to);
    for (const Sample& sample : site.samples) {
        if (sample.time > from && sample.time <= to) highest = std::max(highest, sample.high);
    }
    return highest;
}

bool is_pool_segment(const Run& run, const Site& site) {
    return site.resource == Resource::device_memory &&
           std::ranges::any_of(run[site.stack].frames, [](const Frame& frame) {
               return frame.module.find("/libc10_cuda") != std::string::npos;
           });
}

double Timeline::growth_per_second() const {
    const std::chrono::duration<double> span = site.last_rise - site.first;
    return span.count() > 0 ? double(site.live) / span.count() : 0;
}

std::optional<Time> Timeline::time_to_ceiling() const {
    if (!is_growing || !ceiling || growth_per_second() <= 0) return std::nullopt;
    const double seconds = double(ceiling->level - std::min(ceiling->level, site.live)) / growth_per_second();
    return Time(int64_t(std::min(seconds * 1e9, 1e18)));
}

std::vector<Timeline> timelines_of(const Run& run) {
    std::vector<Timeline> timelines;
    std::map<std::tuple<ProcessId, Resource, std::optional<Device>, std::string>, size_t> known;
    for (const Site& site : run.sites) {
        const std::tuple key(site.stack.process, site.resource, site.device, run[site.stack].signature());
        const auto [entry, is_new] = known.emplace(key, timelines.size());
        if (is_new) timelines.push_back({site});
        if (!is_new) merge_into(timelines[entry->second].site, site);
    }
    for (Timeline& timeline : timelines) {
        const Process& process = run[timeline.site.stack.process];
        timeline.end = std::max(process.ending.time, timeline.site.samples.back().time);
        // Without a stack, it is the sum of unrelated sites.
        Site kept = before_teardown(timeline.site);
        timeline.is_growing = kept.stack.id != format::StackId::none && is_growing(run, kept);
        if (timeline.is_growing) timeline.site = std::move(kept);
    }
    std::ranges::stable_sort(timelines, {}, [](const Timeline& timeline) {
        return std::tuple(!timeline.is_growing, timeline.site.resource, ~timeline.site.live,
                          ~timeline.site.peak);
    });
    return timelines;
}

}  // namespace gputrace
