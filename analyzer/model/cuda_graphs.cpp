#include "analyzer/model/cuda_graphs.h"

#include <algorithm>

#include "analyzer/model/growth.h"
#include "analyzer/model/launches.h"

namespace gputrace {
namespace {

constexpr const char* kReplay = "cuGraphLaunch";

// Of the site's process, among the last launches.
uint64_t replays(const Run& run, const Site& site, Time from, Time to = Time::max()) {
    return uint64_t(
        std::ranges::count(launches_between(run, site.stack.process, from, to), kReplay, &Launch::call));
}

// In the whole run, apart from `later` replays.
bool is_each_launched_about_once(const Run& run, uint64_t later = 0) {
    uint64_t made = 0;
    for (const Site& site : run.sites) made += site.resource == Resource::graph ? site.acquired_count : 0;
    const auto all = run.calls.find(kReplay);
    return all != run.calls.end() && all->second.count <= made + made / 4 + later;
}

}  // namespace

bool are_graphs_lost(const Run& run, const Site& site) {
    return site.count_at_peak >= kVeryMany && replays(run, site, site.first, site.last_rise) >= kSeveral &&
           replays(run, site, site.last_rise) <= 2 && is_each_launched_about_once(run);
}

bool is_for_its_graphs(const Run& run, const Site& site) {
    if (is_of_the_host(site.resource) || site.rises < kSeveral || !run.calls.contains(kReplay)) return false;
    const auto was_captured_meanwhile = [&](const Site& other) {
        return other.resource == Resource::graph && other.stack.process == site.stack.process &&
               other.live_count >= kSeveral && other.first <= site.last_rise && other.last_rise >= site.first;
    };
    const uint64_t later = replays(run, site, site.last_rise);
    return later >= kSeveral && std::ranges::any_of(run.sites, was_captured_meanwhile) &&
           is_each_launched_about_once(run, later);
}

}  // namespace gputrace
