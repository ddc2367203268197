#include "analyzer/model/timelines.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <set>
#include <tuple>
#include <utility>

#include "analyzer/model/ceilings.h"
#include "analyzer/model/growth.h"
#include "analyzer/model/launches.h"
#include "analyzer/model/scattered_sites.h"
#include "analyzer/model/wording.h"

namespace gputrace {
namespace {

constexpr size_t kMostSamples = 2 * format::SiteRecord::kSamples;

// A framework allocates host memory for one line of the user's through hundreds of stacks of its own.
std::string key_of(const Run& run, const Site& site) {
    return is_host_memory(site.resource) ? signature_of_line(run[site.stack]) : run[site.stack].signature();
}

std::vector<Sample> thinned(std::vector<Sample> samples) {
    if (samples.size() <= kMostSamples) return samples;
    const Time first = samples.front().time;
    const Time stretch = (samples.back().time - first) / int64_t(kMostSamples) + Time(1);
    std::vector<Sample> kept;
    for (const Sample& sample : samples) {
        if (kept.empty() || (kept.back().time - first) / stretch != (sample.time - first) / stretch)
            kept.push_back(sample);
        Sample& last = kept.back();
        last = {sample.time, sample.level, std::min(last.low, sample.low), std::max(last.high, sample.high)};
    }
    return kept;
}

std::vector<Sample> summed_samples(const std::vector<const Site*>& sites) {
    std::vector<std::pair<Sample, size_t>> changes;
    for (size_t i = 0; i < sites.size(); ++i) {
        for (const Sample& sample : sites[i]->samples) changes.emplace_back(sample, i);
    }
    std::ranges::stable_sort(changes, {}, [](const auto& change) { return change.first.time; });
    std::vector<uint64_t> levels(sites.size());
    std::vector<Sample> samples;
    uint64_t total = 0;
    for (const auto& [sample, index] : changes) {
        const uint64_t under = total - std::exchange(levels[index], sample.level);
        total = under + sample.level;
        samples.push_back({sample.time, total, sample.low + under, sample.high + under});
    }
    return thinned(std::move(samples));
}

// With the stack of the part that reached the highest level.
Site sum_of(const std::vector<const Site*>& sites) {
    const Site* largest = std::ranges::max(sites, {}, &Site::peak);
    Site site = *largest;
    if (sites.size() == 1) return site;
    site.samples = summed_samples(sites);
    for (const Site* other : sites) {
        if (other == largest) continue;
        site.live += other->live;
        site.live_count += other->live_count;
        site.live_at_failure += other->live_at_failure;
        site.count_at_failure += other->count_at_failure;
        site.count_at_peak += other->count_at_peak;
        site.acquired += other->acquired;
        site.acquired_count += other->acquired_count;
        site.rises += other->rises;
        site.first = std::min(site.first, other->first);
        site.first_step = std::min(site.first_step, other->first_step);
        site.last_rise = std::max(site.last_rise, other->last_rise);
        site.last_rise_step = std::max(site.last_rise_step, other->last_rise_step);
        site.last_step = std::max(site.last_step, other->last_step);
    }
    site.peak = std::max(site.peak, std::ranges::max(site.samples, {}, &Sample::high).high);
    return site;
}

// Under heavy churn an early spike says little, and the troughs after it tell whether it still grows.
bool has_rising_troughs(const Site& site, Time since) {
    uint64_t lowest[2] = {site.peak, site.peak};
    for (const Sample& sample : site.samples) {
        if (sample.time <= since || sample.time >= site.last_rise) continue;
        uint64_t& half = lowest[sample.time - since > (site.last_rise - since) / 2 ? 1 : 0];
        half = std::min(half, sample.low);
    }
    return lowest[1] < site.peak / 4 * 3 && lowest[1] > lowest[0] + site.peak / 16;
}

// Sampling goes on finding new stacks for a line whose total has long been level. So the sum last rose when
// it first came close to its peak, if that was well before a part did.
void discount_noise(Site& site) {
    const uint64_t close = site.peak - site.peak / 16;
    const auto first =
        std::ranges::find_if(site.samples, [&](const Sample& sample) { return sample.high >= close; });
    if (first != site.samples.end() && first->time < site.last_rise - (site.last_rise - site.first) / 4 &&
        !has_rising_troughs(site, first->time))
        site.last_rise = std::max(first->time, site.first);
}

// A kernel that converts each weight as it is loaded is not the model's work.
bool gave_way_to_other_work(const Run& run, const Site& site) {
    std::set<std::string> known;
    for (const Launch& launch : launches_between(run, site.stack.process, site.first, site.last_rise))
        known.insert(run[launch.stack].signature());
    const auto is_new = [&](const Launch& launch) { return !known.contains(run[launch.stack].signature()); };
    return !known.empty() &&
           uint64_t(std::ranges::count_if(launches_between(run, site.stack.process, site.last_rise),
                                          is_new)) >= kSeveral;
}

// Only where the sum grows for long: a model's layers can each have a stack of their own too.
void add_up_scattered_sites(const Run& run, std::vector<Timeline>& timelines) {
    std::vector<Timeline> sums;
    std::set<const Site*> added;
    for (const std::vector<const Site*>& group : scattered_sites(run, timelines)) {
        Timeline sum{sum_of(group)};
        const Site& site = sum.site;
        sum.end = std::max(run[site.stack.process].ending.time, site.samples.back().time);
        sum.is_growing = site.rises >= kVeryMany && has_grown_amid_work(run, site) &&
                         is_growing(run, site, 0) && !gave_way_to_other_work(run, site);
        if (!sum.is_growing) continue;
        added.insert(group.begin(), group.end());
        sums.push_back(std::move(sum));
    }
    if (sums.empty()) return;
    for (Timeline& timeline : timelines) {
        if (!added.contains(&timeline.site)) sums.push_back(std::move(timeline));
    }
    timelines = std::move(sums);
}

}  // namespace

std::string signature_of_line(const Stack& stack) {
    const Frame* call_site = stack.call_site();
    if (call_site == nullptr || (call_site->is_in_library() && !call_site->is_python))
        return stack.signature();
    // Some stacks of a Python line have no native frames.
    Stack outer;
    std::copy_if(call_site, stack.frames.data() + stack.frames.size(), std::back_inserter(outer.frames),
                 [&](const Frame& frame) { return frame.is_python || !call_site->is_python; });
    return outer.signature();
}

uint64_t level_of(const Site& site, Time time) {
    const auto after = std::ranges::upper_bound(site.samples, time, {}, &Sample::time);
    return after == site.samples.begin() ? 0 : after[-1].level;
}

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
           std::ranges::any_of(run[site.stack].frames, &Frame::is_in_pytorch_cuda_core);
}

double Timeline::growth_per_second() const {
    const std::chrono::duration<double> span = growing_time();
    return span.count() > 0 ? double(site.live) / span.count() : 0;
}

std::string rate_of(const Timeline& timeline) {
    const bool is_bytes = is_measured_in_bytes(timeline.site.resource);
    const double per_second = std::min(timeline.growth_per_second(), 1e18);
    const bool is_slow = per_second < (is_bytes ? 1024 : 1);
    const double rate = is_slow ? per_second * 3600 : per_second;
    return (is_bytes ? wording::bytes(uint64_t(rate)) : fmt::format("{:.{}f}", rate, rate < 10 ? 1 : 0)) +
           (is_slow ? "/h" : "/s");
}

std::optional<Time> Timeline::time_to_ceiling() const {
    if (!is_growing || !ceiling || growth_per_second() <= 0) return std::nullopt;
    const double seconds = double(ceiling->level - std::min(ceiling->level, site.live)) / growth_per_second();
    return Time(int64_t(std::min(seconds * 1e9, 1e18)));
}

std::vector<Timeline> timelines_of(const Run& run) {
    std::vector<std::vector<const Site*>> groups;
    std::map<std::tuple<ProcessId, Resource, std::optional<Device>, std::string>, size_t> known;
    std::map<ProcessId, uint64_t> host_steps;
    for (const Site& site : run.sites) {
        const ProcessId process = site.stack.process;
        const Resource resource =
            site.resource == Resource::mapped_memory ? Resource::host_memory : site.resource;
        const auto entry =
            known.emplace(std::tuple(process, resource, site.device, key_of(run, site)), groups.size());
        if (entry.second) groups.emplace_back();
        groups[entry.first->second].push_back(&site);
        if (is_of_the_host(resource)) host_steps[process] = std::max(host_steps[process], site.last_step);
    }
    std::vector<Timeline> timelines;
    for (const std::vector<const Site*>& group : groups) {
        Timeline& timeline = timelines.emplace_back(Timeline{sum_of(group)});
        Site& site = timeline.site;
        if (site.resource == Resource::mapped_memory) site.resource = Resource::host_memory;
        if (site.resource == Resource::host_memory) discount_noise(site);
        timeline.end = std::max(run[site.stack.process].ending.time, site.samples.back().time);
        Site kept = before_teardown(run, site);
        // Without a stack, it is the sum of unrelated sites.
        const auto grows = [&](const Site& part) {
            return part.stack.id != format::StackId::none &&
                   is_growing(run, part, host_steps[site.stack.process]);
        };
        if (const std::optional<Site> late = late_part_of(site); late && grows(*late))
            timeline.late_start = late->first;
        timeline.is_growing = timeline.late_start || grows(kept);
        timeline.grew_until_idle = !timeline.is_growing && site.stack.id != format::StackId::none &&
                                   grew_until_idle(run, kept, host_steps[site.stack.process]);
        timeline.is_before_teardown = timeline.is_growing && kept.live != site.live;
        if (timeline.is_growing) site = std::move(kept);
    }
    add_up_scattered_sites(run, timelines);
    add_ceilings(run, timelines);
    std::ranges::stable_sort(timelines, {}, [](const Timeline& timeline) {
        return std::tuple(!timeline.is_growing, timeline.site.resource, ~timeline.site.live,
                          ~timeline.site.peak);
    });
    return timelines;
}

}  // namespace gputrace
