#include "analyzer/model/planned_growth.h"

#include <algorithm>

#include "analyzer/model/growth.h"
#include "analyzer/model/launches.h"
#include "analyzer/model/model_phase.h"
#include "analyzer/model/timelines.h"

namespace gputrace {
namespace {

using namespace std::chrono_literals;

// Itself, or as the pool that they were cut from.
bool holds_gathered_tensors(const Run& run, const Site& site) {
    if (!is_pool_segment(run, site)) return site.resource == Resource::tensor && was_preloaded(run, site);
    return std::ranges::any_of(run.sites, [&](const Site& tensors) {
        return tensors.resource == Resource::tensor && tensors.stack.process == site.stack.process &&
               tensors.peak >= site.peak / 2 &&
               signature_of_line(run[tensors.stack]) == signature_of_line(run[site.stack]) &&
               (was_preloaded(run, tensors) ||
                (tensors.live < tensors.peak / 2 && was_freed_as_planned(run, tensors)));
    });
}

// Without a framework to tell by: a few dozen in a row, and then the program turned to something else; or any
// number, and only then did the device get work.
bool was_set_up(const Run& run, const Site& site) {
    if (!is_measured_in_bytes(site.resource)) return false;
    if (!grew_until_memory_ran_out(run, site) && holds_gathered_tensors(run, site)) return true;
    if (site.resource != Resource::pinned_memory && came_before_the_work(run, site)) return true;
    return site.rises < kVeryMany && !takes_turns(site) && !grew_until_memory_ran_out(run, site) &&
           gained_after(run, site, &Site::peak) != 0;
}

// A model's layers come from one stack, one after the other, and a job can end or hang right after them.
bool is_one_for_each_layer(const Run& run, const Site& site) {
    constexpr uint64_t kMostPerLayer = 64;  // tensors of all sites
    const bool is_brief = site.last_rise - site.first < 5s && !grew_until_memory_ran_out(run, site);
    switch (model_phase(run[site.stack])) {
        // Models that pile up have been used in between.
        case ModelPhase::set_up: return site.last_rise_step - site.first_step <= site.rises * kMostPerLayer;
        case ModelPhase::constructor:
        case ModelPhase::forward: return is_brief && site.rises <= kLargestPool;
        case ModelPhase::backward: return is_brief;
        case ModelPhase::none: break;
    }
    return was_set_up(run, site);
}

// With each token, a language model replaces its keys, values and text by longer copies, and the pool keeps
// the shorter ones' blocks until it needs the room.
bool grows_with_a_sequence(const Run& run, const Site& site) {
    const Stack& stack = run[site.stack];
    if (grew_until_memory_ran_out(run, site)) return false;
    if (site.resource != Resource::tensor) return is_pool_segment(run, site) && is_generating(stack);
    return site.rises >= 3 * site.count_at_peak &&
           (is_generating(stack) || model_phase(stack) == ModelPhase::forward);
}

}  // namespace

bool is_planned(const Run& run, const Site& site) {
    return is_one_for_each_layer(run, site) || grows_with_a_sequence(run, site);
}

bool was_preloaded(const Run& run, const Site& site) {
    const std::string line = signature_of_line(run[site.stack]);
    uint64_t later_work = 0;
    for (const Site& other : run.sites) {
        if (other.stack.process != site.stack.process || other.resource != site.resource) continue;
        if (other.first_step > site.last_rise_step)
            later_work += other.acquired_count - std::min(other.acquired_count, other.count_at_peak);
        const bool was_busy_meanwhile = other.first_step <= site.last_rise_step &&
                                        other.last_step >= site.first_step &&
                                        other.acquired_count > 2 * other.count_at_peak;
        if (was_busy_meanwhile && signature_of_line(run[other.stack]) != line) return false;
    }
    return later_work >= kVeryMany;
}

bool came_before_the_work(const Run& run, const Site& site, Time time) {
    const auto launches = [&](Time from, Time to) {
        return launches_between(run, site.stack.process, from, to).size();
    };
    // Those between the first and the last are not on record.
    const bool may_have_lost_some = launches(Time::min(), site.last_rise) == 1 &&
                                    launches(Time::min(), Time::max()) > format::kLaunchesKept;
    return !takes_turns(site) && !may_have_lost_some && launches(site.first, site.last_rise) == 0 &&
           launches(site.last_rise, time) >= kSeveral;
}

bool was_freed_as_planned(const Run& run, const Site& site) {
    if (grew_until_memory_ran_out(run, site)) return false;
    uint64_t highest = 0;
    for (const Sample& sample : site.samples) {
        if (sample.time >= site.last_rise) break;
        if (highest >= site.peak / 4 && sample.low < highest / 4 &&
            site.acquired_count > site.count_at_peak + kSeveral)
            return true;
        highest = std::max(highest, sample.level);
    }
    const uint64_t span = site.last_rise_step - site.first_step;
    const auto trains_meanwhile = [&](const Site& other) {
        return other.stack.process == site.stack.process && other.last_step > site.first_step + span / 2 &&
               other.first_step < site.last_rise_step &&
               model_phase(run[other.stack]) == ModelPhase::backward;
    };
    return span < run[site.stack.process].acquisitions / 2 &&
           std::ranges::none_of(run.sites, trains_meanwhile);
}

}  // namespace gputrace
