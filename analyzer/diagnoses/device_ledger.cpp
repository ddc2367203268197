#include "analyzer/diagnoses/device_ledger.h"

#include <algorithm>

#include "analyzer/model/cuda_graphs.h"
#include "analyzer/model/growth.h"
#include "analyzer/model/model_phase.h"
#include "analyzer/model/planned_growth.h"
#include "analyzer/model/stack_kinds.h"

namespace gputrace {
namespace {

// It had given nearly everything back a moment before, as in each of its steps: this one was only larger.
bool was_in_one_step(const Site& site, const Failure& failure) {
    return site.count_at_failure != 0 && site.acquired_count / 4 >= site.count_at_failure &&
           site.live_at_failure / site.count_at_failure > site.acquired / site.acquired_count * 5 / 4 &&
           std::ranges::any_of(site.samples, [&](const Sample& sample) {
               return sample.time <= failure.time &&
                      sample.time >= failure.time - (failure.time - site.first) / 10 &&
                      sample.low <= site.live_at_failure / 10;
           });
}

// It has grown only now and then, with much work between: by a copy that is kept in each epoch, or as a
// buffer that doubles.
bool fails_in_its_next_rise(const Run& run, const Site& site, const Failure& failure) {
    const bool keeps_all = site.count_at_failure == site.acquired_count;
    const bool is_replaced_by_larger =
        site.rises == site.acquired_count && failure.requested > site.live_at_failure;
    return site.rises >= 2 && site.live_at_failure >= site.peak / 2 && (keeps_all || is_replaced_by_larger) &&
           site.last_rise_step - site.first_step >= 2 * kSeveral * (site.rises - 1) &&
           model_phase(run[site.stack]) == ModelPhase::none && is_where_it_failed(run, site, failure);
}

// In every step of an earlier phase.
bool had_piled_up(const Run& run, const Site& site) {
    return site.count_at_failure >= kVeryMany && site.live_at_failure >= site.peak && takes_turns(site) &&
           site.last_rise - site.first >= std::chrono::milliseconds(250) &&
           model_phase(run[site.stack]) == ModelPhase::none && has_grown_amid_work(run, site) &&
           !was_preloaded(run, site);
}

// A failure ends a loop after a few steps as well as after millions. So the test is only that the site
// kept its own pace up to the failure, by the clock that counts allocations.
bool was_growing(const Run& run, const Site& site, const Failure& failure) {
    constexpr uint64_t kFew = 4;
    if (site.stack.id == format::StackId::none) return false;
    if (fails_in_its_next_rise(run, site, failure)) return true;
    if (site.rises < kFew) return false;
    if (site.stack.process != failure.stack.process)
        return failure.time - site.last_rise <= (site.last_rise - site.first) / 4;
    if (has_kept_it_full(run, site, failure)) return true;
    if (was_in_one_step(site, failure)) return false;
    if (came_before_the_work(run, site, failure.time) && !is_where_it_failed(run, site, failure))
        return false;
    // The model, if a few large activations followed it.
    if (!takes_turns(site) && gained_after(run, site, &Site::live_at_failure) > site.live_at_failure)
        return false;
    const uint64_t span = site.last_rise_step - site.first_step;
    const uint64_t quiet = failure.step - std::min(failure.step, site.last_rise_step);
    return site.live_at_failure >= site.peak / 2 && quiet <= std::max(3 * span / (site.rises - 1), span / 8);
}

bool is_on_same_card(const Site& site, const Failure& failure) {
    if (site.device && failure.device) return site.device->card == failure.device->card;
    return !site.device && !failure.device && site.stack.process == failure.stack.process;
}

}  // namespace

bool is_where_it_failed(const Run& run, const Site& site, const Failure& failure) {
    return site.stack.process == failure.stack.process &&
           run[site.stack].signature() == run[failure.stack].signature();
}

bool has_kept_it_full(const Run& run, const Site& site, const Failure& failure) {
    constexpr uint64_t kMany = 48;
    const uint64_t capacity = failure.device ? run[failure.device->card].capacity : 0;
    if (site.stack.process != failure.stack.process || failure.count < kMany || site.rises < kMany ||
        capacity == 0 || site.live_at_failure < capacity / 3 || !takes_turns(site) ||
        failure.step < site.last_rise_step)
        return false;
    // About as often as it used to grow, which is in every step.
    const bool fails_all_the_time =
        (run[site.stack.process].acquisitions - site.last_rise_step) / failure.count <=
        2 * (site.last_rise_step - site.first_step) / site.rises;
    // A cache can fill the device on purpose, and evict or do without at each failure.
    return fails_all_the_time && !run[site.stack.process].ending.is_clean() &&
           model_phase(run[site.stack]) != ModelPhase::set_up && !was_in_one_step(site, failure) &&
           !was_preloaded(run, site);
}

Ledger ledger_at(const Evidence& evidence, const Failure& failure) {
    const Run& run = evidence.run;
    Ledger ledger;
    for (const Timeline& timeline : evidence.timelines) {
        const Site& site = timeline.site;
        const bool is_own = site.stack.process == failure.stack.process;
        if (failure.is_capped && !is_own) continue;
        const Ending& ending = run[site.stack.process].ending;
        if ((site.resource != Resource::device_memory && site.resource != Resource::tensor) ||
            !is_on_same_card(site, failure))
            continue;
        if (!is_own && ending.is_over() && ending.time < failure.time) continue;
        const uint64_t bytes = is_own ? site.live_at_failure : timeline.level_at(failure.time);
        if (site.resource == Resource::device_memory) ledger.total += bytes;
        if (site.resource == Resource::device_memory && !is_own) ledger.in_other_processes += bytes;
        const bool sees_tensors =
            std::ranges::count(run.allocators, site.stack.process, &CachingAllocator::process) != 0;
        if (bytes == 0 || (sees_tensors && is_pool_segment(run, site))) continue;
        ledger.holders.push_back({&site, bytes, is_own ? std::optional(site.count_at_failure) : std::nullopt,
                                  was_growing(run, site, failure), is_own && had_piled_up(run, site)});
    }
    std::ranges::stable_sort(ledger.holders, std::greater(), &Holder::bytes);
    return ledger;
}

std::vector<Holder> to_blame(const Run& run, const Ledger& ledger, const Failure& failure) {
    std::vector<Holder> growing;
    std::vector<Holder> large;
    for (const Holder& holder : ledger.holders) {
        const bool is_intruder =
            holder.site->stack.process != failure.stack.process && holder.bytes > ledger.total / 2;
        if (is_intruder || (holder.was_growing && holder.bytes >= ledger.total / 50))
            growing.push_back(holder);
        if (large.empty() || (large.size() < 3 && holder.bytes >= ledger.total / 10)) large.push_back(holder);
    }
    const auto is_large_pile = [&](const Holder& holder) {
        return holder.had_piled_up && holder.bytes >= ledger.total / 5;
    };
    if (growing.empty()) std::ranges::copy_if(ledger.holders, std::back_inserter(growing), is_large_pile);
    // Gradients are allocated by a thread that has none of the program's lines to show.
    std::vector<Holder>& chosen = growing.empty() ? large : growing;
    const uint64_t most = chosen.empty() ? 0 : chosen[0].bytes;
    std::stable_partition(chosen.begin(), chosen.end(), [&](const Holder& holder) {
        return holder.bytes >= most / 2 && has_own_frames(run[holder.site->stack]);
    });
    return chosen;
}

const Site* earlier_requests(const Run& run, const Failure& failure) {
    const auto found = std::ranges::find_if(run.sites, [&](const Site& site) {
        return site.acquired_count > 1 && site.live_at_failure == 0 && site.peak < failure.requested &&
               is_where_it_failed(run, site, failure);
    });
    return found != run.sites.end() ? &*found : nullptr;
}

const Site* leaked_handles(const Evidence& evidence, const Failure& failure) {
    const auto found = std::ranges::find_if(evidence.timelines, [&](const Timeline& timeline) {
        const Site& site = timeline.site;
        const bool may_fill_it = site.resource == Resource::context ||
                                 (site.resource == Resource::graph && are_graphs_lost(evidence.run, site));
        return may_fill_it && site.stack.process == failure.stack.process && is_on_same_card(site, failure) &&
               was_growing(evidence.run, site, failure);
    });
    return found != evidence.timelines.end() ? &found->site : nullptr;
}

}  // namespace gputrace
