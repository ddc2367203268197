#include "analyzer/model/ceilings.h"

#include <algorithm>

#include "analyzer/model/limits.h"
#include "analyzer/model/wording.h"

namespace gputrace {
namespace {

uint64_t minus(uint64_t a, uint64_t b) { return a - std::min(a, b); }

std::optional<Ceiling> device_ceiling(const Run& run, const Site& site) {
    const bool fills_device = site.resource == Resource::device_memory || site.resource == Resource::tensor;
    if (!fills_device || !site.device || run[site.device->card].capacity == 0) return std::nullopt;
    uint64_t others = 0;
    for (const Site& other : run.sites) {
        if (other.resource == site.resource && other.device && other.device->card == site.device->card)
            others += other.live;
    }
    const uint64_t capacity = run[site.device->card].capacity;
    return Ceiling{"the device's " + wording::bytes(capacity), minus(capacity, minus(others, site.live))};
}

uint64_t descriptors_at(const Run& run, ProcessId process, Time time) {
    constexpr uint64_t kUnfollowed = 8;
    uint64_t count = kUnfollowed;
    for (const Site& site : run.sites) {
        if (site.resource == Resource::descriptor && site.stack.process == process)
            count += level_of(site, time);
    }
    return count;
}

// How much of the limit one unit of the site takes, or 0 if that is unknown. What a thread takes of the
// address space shows between two readings.
double share_of_unit(const Run& run, const Timeline& timeline, Limit limit, const LimitReading& last) {
    if (is_in_bytes(limit) == is_measured_in_bytes(timeline.site.resource)) return 1;
    const LimitReading& first = *std::ranges::find(run.faults.readings, last.process, &LimitReading::process);
    const uint64_t more = minus(timeline.level_at(last.time), timeline.level_at(first.time));
    return more == 0 ? 0
                     : double(minus(last.readings[limit].used, first.readings[limit].used)) / double(more);
}

std::optional<Ceiling> host_ceiling(const Run& run, const Timeline& timeline) {
    const LimitReading* reading = last_reading(run, timeline.site.stack.process);
    std::optional<Ceiling> lowest;
    for (unsigned i = 0; reading != nullptr && i < unsigned(Limit::end); ++i) {
        const auto limit = Limit(i);
        format::Gauge gauge = reading->readings[limit];
        if (gauge.limit == 0 || !counts_against(timeline.site.resource, limit)) continue;
        const uint64_t level = timeline.level_at(reading->time);
        if (limit == Limit::open_files) gauge.used = descriptors_at(run, reading->process, reading->time);
        if (limit == Limit::user_processes) gauge.used = level;
        const double unit = share_of_unit(run, timeline, limit, *reading);
        if (unit <= 0) continue;
        const uint64_t top = level + uint64_t(std::min(double(minus(gauge.limit, gauge.used)) / unit, 1e18));
        if (!lowest || top < lowest->level) lowest = {name_of_limit(limit, reading->readings), top};
    }
    return lowest;
}

}  // namespace

void add_ceilings(const Run& run, std::vector<Timeline>& timelines) {
    const std::vector<Exhaustion> exhaustions = exhaustions_of(run);
    for (Timeline& timeline : timelines) {
        const Site& site = timeline.site;
        if (timeline.is_growing) {
            timeline.ceiling = device_ceiling(run, site);
            if (!timeline.ceiling) timeline.ceiling = host_ceiling(run, timeline);
        }
        for (const Failure& failure : run.failures) {
            if (failure.kind == FailureKind::out_of_memory && failure.stack.process == site.stack.process &&
                site.device && failure.device == site.device)
                timeline.failure = failure.time;
        }
        for (const Exhaustion& met : exhaustions) {
            if (met.process != site.stack.process || !met.limit || !counts_against(site.resource, *met.limit))
                continue;
            timeline.failure = met.time;
            if (met.time >= site.last_rise && site.rises >= 4 && site.live_at_failure == site.peak)
                timeline.ceiling = {name_of_limit(*met.limit, met.readings, met.folder), site.peak};
        }
    }
}

}  // namespace gputrace
