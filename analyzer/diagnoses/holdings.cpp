#include "analyzer/diagnoses/holdings.h"

#include <fmt/format.h>

#include <algorithm>
#include <functional>
#include <map>

#include "analyzer/model/growth.h"
#include "analyzer/model/wording.h"

namespace gputrace {
namespace {

using namespace std::chrono_literals;

// Of the `amount` threads or children that the site held, those that had ended.
uint64_t count_ended(const Run& run, const Site& site, uint64_t amount, Time time) {
    const std::string signature = run[site.stack].signature();
    const bool are_children = site.resource == Resource::child_process;
    uint64_t running = 0;
    // A child that is not traced counts as ended. A thread that is not on record may not have begun.
    bool has_any_ended = are_children;
    for (const Thread& thread : run.threads) {
        const bool is_child = run[thread.process].main_thread == ThreadId(&thread - run.threads.data());
        if (is_child != are_children || thread.creation_stack.process != site.stack.process ||
            thread.created > time || run[thread.creation_stack].signature() != signature)
            continue;
        const Ending& ending = run[run.last_image(thread.process)].ending;
        if (is_child ? ending.is_over() && ending.time < time : thread.ended && *thread.ended < time) {
            has_any_ended = true;
        } else {
            ++running;
        }
    }
    return has_any_ended ? amount - std::min(amount, running) : 0;
}

// When the site's holdings count against the limit, if they do. A forked child starts with its parent's.
std::optional<Time> moment_for(const Run& run, const Site& site, const Exhaustion& exhaustion) {
    const Process& holder = run[site.stack.process];
    if (site.stack.process == exhaustion.process) return exhaustion.time;
    if (is_shared_by_processes(*exhaustion.limit)) {
        const bool was_there = holder.host == run[exhaustion.process].host &&
                               (!holder.ending.is_over() || holder.ending.time >= exhaustion.time);
        return was_there ? std::optional(exhaustion.time) : std::nullopt;
    }
    for (const Process* heir = &run[exhaustion.process]; heir->is_forked && heir->parent;
         heir = &run[*heir->parent]) {
        if (heir->parent == site.stack.process) return heir->started;
    }
    return std::nullopt;
}

// The recorder notes the exact levels at a process's last refusal. Timelines are coarser.
bool has_exact_levels(const Run& run, const Exhaustion& exhaustion) {
    return exhaustion.kill == Exhaustion::Kill::none &&
           std::ranges::none_of(run.faults.refusals, [&](const Refusal& refusal) {
               return refusal.stack.process == exhaustion.process && refusal.time > exhaustion.time;
           });
}

// A sample is stamped with the last change of its stretch, which can be the release that followed.
uint64_t level_around(const Site& site, Time time) {
    const auto next = std::ranges::upper_bound(site.samples, time, {}, &Sample::time);
    const uint64_t level = level_of(site, time);
    return next != site.samples.end() && site.last_rise <= time && next->high == site.peak ? site.peak
                                                                                           : level;
}

Share share_of(const Run& run, const Site& site, const Exhaustion& exhaustion, Time time, bool is_exact) {
    const uint64_t amount = is_exact ? site.live_at_failure : level_around(site, time);
    const uint64_t mean = std::max<uint64_t>(site.acquired / std::max<uint64_t>(site.acquired_count, 1), 1);
    const uint64_t count = is_exact ? site.count_at_failure : amount / mean;
    uint64_t weight = is_in_bytes(*exhaustion.limit) ? amount : count;
    if (site.resource == Resource::thread && is_in_bytes(*exhaustion.limit))
        weight = count * (exhaustion.refusals.empty() ? 0 : exhaustion.refusals.back()->thread_stack);
    // Its stack and its guard page.
    if (site.resource == Resource::thread && exhaustion.limit == Limit::mappings) weight = 2 * count;
    const bool has_piled_up =
        site.rises >= 3 && amount >= site.peak / 2 && !is_importing(run[site.stack]) &&
        (time - site.last_rise <= site.last_rise - site.first + 250ms || fills_the_table(site, exhaustion));
    return {&site, amount, count, weight, has_piled_up};
}

std::vector<Share> all_shares(const Evidence& evidence, const Exhaustion& exhaustion) {
    const Run& run = evidence.run;
    const bool is_exact = has_exact_levels(run, exhaustion);
    std::vector<Share> shares;
    const auto consider = [&](const Site& site) {
        if (!counts_against(site.resource, *exhaustion.limit) || site.stack.id == format::StackId::none)
            return;
        const std::optional<Time> time = moment_for(run, site, exhaustion);
        if (!time) return;
        const Share share =
            share_of(run, site, exhaustion, *time, is_exact && site.stack.process == exhaustion.process);
        if (share.weight != 0) shares.push_back(share);
    };
    for (const Timeline& timeline : evidence.timelines) consider(timeline.site);
    // Timelines have these as part of host memory, whose count is not one of mappings.
    for (const Site& site : run.sites) {
        if (site.resource == Resource::mapped_memory && exhaustion.limit == Limit::mappings) consider(site);
    }
    return shares;
}

// It has let go of many times what it holds, and has long been as high.
bool has_been_emptied(const Share& share) {
    const Site& site = *share.site;
    const auto was_as_high = [&](const Sample& sample) { return sample.high >= share.amount; };
    const auto first = std::ranges::find_if(site.samples, was_as_high);
    return site.acquired / 4 > site.peak && site.samples.end() - first > ptrdiff_t(site.samples.size() / 2);
}

// A segment that is closed and never unlinked is in no process, and fills the tmpfs all the same.
std::vector<Share> left_behind(const Evidence& evidence, const Exhaustion& exhaustion) {
    // Workers that come and go can each leave a little, from one line.
    std::map<std::string, Share> by_stack;
    for (const Timeline& timeline : evidence.timelines) {
        const Site& site = timeline.site;
        if (site.resource != Resource::shared_memory || site.first > exhaustion.time ||
            evidence.run[site.stack.process].host != evidence.run[exhaustion.process].host)
            continue;
        Share& share =
            by_stack.try_emplace(evidence.run[site.stack].signature(), Share{&site, 0, 0, 0, true, true})
                .first->second;
        share.weight = share.amount += site.acquired;
        share.count += site.acquired_count;
    }
    std::vector<Share> shares;
    for (const auto& [signature, share] : by_stack) {
        if (share.amount >= exhaustion.readings[Limit::shared_memory].used / 2) shares.push_back(share);
    }
    // A site that has made more than there is room for has unlinked some, or maps one again and again.
    const auto fits = [&](const Share& share) {
        const uint64_t last_one = share.amount / std::max<uint64_t>(share.count, 1);
        return share.amount - last_one <= exhaustion.readings[Limit::shared_memory].limit;
    };
    if (std::ranges::any_of(shares, fits)) std::erase_if(shares, std::not_fn(fits));
    return shares;
}

// To a worker that was spawned, what the job's earlier processes have left behind is old too.
uint64_t shared_before_its_program(const Run& run, ProcessId id) {
    while (run[id].is_forked && run[id].parent && *run[id].parent < id) id = *run[id].parent;
    uint64_t bytes = 0;
    for (const Site& site : run.sites) {
        if (site.resource == Resource::shared_memory && site.first < run[id].started) bytes += site.acquired;
    }
    return bytes;
}

// A block that is larger than the limit has not been touched, if the job went on to pile up something else.
void drop_untouched(std::vector<Share>& shares, uint64_t limit) {
    Time last_rise = Time::min();
    for (const Share& share : shares) {
        if (share.has_piled_up && share.weight > limit / 20)
            last_rise = std::max(last_rise, share.site->last_rise);
    }
    std::erase_if(shares, [&](const Share& share) {
        return share.site->resource == Resource::host_memory && share.weight > limit && !share.has_piled_up &&
               share.site->last_rise < last_rise;
    });
}

// With most of the memory unsampled, the model is only what happens to be known.
void drop_what_explains_little(std::vector<Share>& shares, uint64_t limit) {
    uint64_t known = 0;
    for (const Share& share : shares) known += share.weight;
    std::erase_if(shares, [&](const Share& share) {
        return known < limit / 2 && share.site->resource == Resource::host_memory && !share.has_piled_up;
    });
}

}  // namespace

bool may_be_arenas(const Run& run, const Exhaustion& exhaustion, const std::vector<Share>& shares) {
    constexpr uint64_t kArena = 64 << 20;
    return exhaustion.limit == Limit::address_space &&
           !run[exhaustion.process].environment.contains("MALLOC_ARENA_MAX") &&
           std::ranges::any_of(shares, [&](const Share& share) {
               return share.site->resource == Resource::thread && share.has_piled_up && share.count >= 8 &&
                      share.count * kArena >= exhaustion.readings[Limit::address_space].limit / 4 * 3;
           });
}

std::string extent_of(const Run& run, const Site& site, uint64_t amount, uint64_t count, Time time) {
    std::string extent = wording::amount(site.resource, amount);
    if (site.resource == Resource::host_memory) return "about " + extent;
    if (is_measured_in_bytes(site.resource))
        return extent + " in " +
               wording::counted(count, is_of_the_host(site.resource) ? "mapping" : "allocation");
    if (site.resource != Resource::thread && site.resource != Resource::child_process) return extent;
    const uint64_t ended = count_ended(run, site, amount, time);
    const char* neglect =
        site.resource == Resource::thread ? "ended and never joined" : "ended and never waited for";
    if (ended == 0) return extent + ", all still running";
    return ended == amount ? fmt::format("{}, all {}", extent, neglect)
                           : fmt::format("{}, {} of them {}", extent, ended, neglect);
}

Party holder_party(const Run& run, const Site& site, std::string role, uint64_t amount, uint64_t count) {
    Party party = site_party(run, site, std::move(role), amount, count);
    if (site.resource == Resource::host_memory) party.count.reset();
    return party;
}

bool lacks_heap(const Run& run, const Exhaustion& exhaustion) {
    return exhaustion.limit && is_in_bytes(*exhaustion.limit) && exhaustion.limit != Limit::shared_memory &&
           !run[exhaustion.process].samples_heap_finely;
}

std::optional<std::string> files_in_the_way(const Evidence& evidence, const Exhaustion& exhaustion) {
    const Run& run = evidence.run;
    const auto files = std::ranges::find(run.faults.shm_files, exhaustion.process, &ShmFiles::process);
    if (exhaustion.limit != Limit::shared_memory || files == run.faults.shm_files.end() ||
        (!exhaustion.folder.empty() && !exhaustion.folder.starts_with("/dev/shm")))
        return std::nullopt;
    const uint64_t size = exhaustion.readings[Limit::shared_memory].limit;
    if (!exhaustion.refusals.empty() && exhaustion.refusals[0]->bytes > size) return std::nullopt;
    const uint64_t half = size / 2;
    uint64_t mapped = 0;
    for (const Share& share : all_shares(evidence, exhaustion)) mapped += share.weight;
    const bool is_old = files->older_bytes > half;
    const auto may_have_made_it = [&](const Share& share) {
        return share.amount / std::max<uint64_t>(share.count, 1) > files->largest_bytes / 2;
    };
    if (mapped > half || (is_old ? shared_before_its_program(run, exhaustion.process) > half
                                 : std::ranges::any_of(left_behind(evidence, exhaustion), may_have_made_it)))
        return std::nullopt;
    const std::string largest = "/dev/shm/" + files->largest;
    if (files->largest_bytes > half)
        return fmt::format("{} has {}{}", largest, wording::bytes(files->largest_bytes),
                           is_old ? ", from before the program began" : "");
    if (!is_old) return std::nullopt;
    return fmt::format("files from before the program began, such as {}, have {}", largest,
                       wording::bytes(files->older_bytes));
}

std::vector<Share> shares_to_blame(const Evidence& evidence, const Exhaustion& exhaustion) {
    if (!exhaustion.limit) return {};
    std::vector<Share> shares = all_shares(evidence, exhaustion);
    const format::Gauge& gauge = exhaustion.readings[*exhaustion.limit];
    drop_untouched(shares, gauge.limit);
    if (lacks_heap(evidence.run, exhaustion)) drop_what_explains_little(shares, gauge.limit);
    uint64_t total = 0;
    uint64_t piled = 0;
    for (const Share& share : shares) {
        total += share.weight;
        if (share.has_piled_up) piled += share.weight;
    }
    // A few threads can pile up beside a heap that nobody measured, and a few coarse samples prove nothing.
    const auto is_a_heap_s_pile = [&](const Share& share) {
        return share.has_piled_up && share.site->resource == Resource::host_memory &&
               share.amount >= kClearOfCoarseNoise;
    };
    if (lacks_heap(evidence.run, exhaustion) && total < gauge.limit / 4 &&
        std::ranges::none_of(shares, is_a_heap_s_pile) && !may_be_arenas(evidence.run, exhaustion, shares))
        return {};
    if (exhaustion.limit == Limit::shared_memory && total < gauge.used / 2) {
        if (std::vector<Share> files = left_behind(evidence, exhaustion); !files.empty())
            shares = std::move(files);
    } else if (piled > total / 20) {
        std::erase_if(shares, [](const Share& share) { return !share.has_piled_up; });
        if (std::ranges::any_of(shares, [&](const Share& share) {
                return !has_been_emptied(share) && share.weight > total / 20;
            }))
            std::erase_if(shares, has_been_emptied);
    } else if (total < gauge.limit / 10) {
        return {};
    }
    std::ranges::stable_sort(shares, std::greater(), &Share::weight);
    const uint64_t largest = shares.empty() ? 0 : shares[0].weight;
    std::erase_if(shares, [&](const Share& share) { return share.weight < largest / 5; });
    // What was complete before another began to pile up is the model or the data set. But a burst of
    // descriptors or threads may only have met a slow leak.
    Time last_start = Time::min();
    for (const Share& share : shares) {
        const bool is_burst = !is_in_bytes(*exhaustion.limit) && share.weight < largest &&
                              (share.site->last_rise - share.site->first) * 20 <
                                  shares[0].site->last_rise - shares[0].site->first;
        if (share.has_piled_up && share.site->stack.process == exhaustion.process && !is_burst)
            last_start = std::max(last_start, share.site->first);
    }
    std::erase_if(shares, [&](const Share& share) {
        return share.site->stack.process == exhaustion.process && share.site->last_rise < last_start;
    });
    return shares;
}

}  // namespace gputrace
