#include "analyzer/model/growth.h"

#include <algorithm>
#include <array>
#include <map>

#include "analyzer/model/cuda_graphs.h"
#include "analyzer/model/launches.h"
#include "analyzer/model/planned_growth.h"
#include "analyzer/model/pool_growth.h"
#include "analyzer/model/stack_kinds.h"
#include "analyzer/model/timelines.h"
#include "analyzer/symbols/source_code.h"

namespace gputrace {
namespace {

using namespace std::chrono_literals;

// How much of what it held at `time` it never let go of. A sawtooth has none.
uint64_t kept_since(const Site& site, Time time) {
    uint64_t kept = level_of(site, time);
    for (const Sample& sample : site.samples) {
        if (sample.time > time) kept = std::min(kept, sample.low);
    }
    return kept;
}

// What it gained for good in each quarter of its growing time.
std::array<uint64_t, 4> gains_by_quarter(const Site& site) {
    const Time span = site.last_rise - site.first;
    std::array<uint64_t, 4> gains{};
    uint64_t before = 0;
    for (int quarter = 0; quarter < 4; ++quarter) {
        const uint64_t kept =
            quarter == 3 ? site.live : kept_since(site, site.first + span / 4 * (quarter + 1));
        gains[quarter] = kept - std::min(kept, before);
        before = kept;
    }
    return gains;
}

// As a cache does that opens files as they are first needed. A leak that slows its own steps down does so
// ever less.
bool is_filling_up(const Site& site) {
    const auto [first, second, third, fourth] = gains_by_quarter(site);
    return second * 4 < first * 3 && third * 4 < second * 3 && fourth * 4 < third * 3 && fourth * 5 < first;
}

bool churns_beside(const Site& other, const Site& site) {
    return other.stack.process == site.stack.process && other.resource == site.resource &&
           other.first_step < site.last_rise_step && other.last_step > site.first_step &&
           other.acquired_count > 2 * other.count_at_peak + kSeveral;
}

uint64_t steps_by_launches(const Run& run, const Site& site) {
    std::map<format::StackId, uint64_t> launches;
    for (const Launch& launch : launches_between(run, site.stack.process, site.first))
        ++launches[launch.stack.id];
    uint64_t steps = UINT64_MAX;
    for (const auto& [stack, count] : launches) {
        if (count >= site.rises / 2) steps = std::min(steps, count);
    }
    return steps;
}

// As a cache does that has an entry for each shape: the common ones came at once, and rare ones still do. A
// leak whose steps get slower looks the same, but keeps pace with some line that frees what it takes, or
// launches.
bool has_only_a_tail_left(const Run& run, const Site& site) {
    uint64_t steps = UINT64_MAX;
    for (const Site& other : run.sites) {
        if (churns_beside(other, site) && other.acquired_count >= site.rises / 2)
            steps = std::min(steps, other.acquired_count);
    }
    if (steps == UINT64_MAX) steps = steps_by_launches(run, site);
    const auto [first, second, third, fourth] = gains_by_quarter(site);
    return steps != UINT64_MAX && steps > 3 * site.rises && site.live_count <= kLargestPool &&
           first >= site.live / 5 * 3 && third + fourth <= site.live / 6;
}

// Grew in each later quarter of its growing time, and had not slowed to a trickle as a filling cache does.
bool grew_steadily(const Site& site) {
    const auto [first, second, third, fourth] = gains_by_quarter(site);
    return second != 0 && third != 0 && fourth != 0 && fourth >= (second + third + fourth) / 10;
}

// All that followed its steps was the copying out of results, however many allocations that took.
bool grew_with_all_the_work(const Run& run, const Site& site) {
    if (site.resource != Resource::device_memory || site.rises < kVeryMany) return false;
    const auto during = launches_between(run, site.stack.process, site.first, site.last_rise);
    const auto after = launches_between(run, site.stack.process, site.last_rise);
    const auto is_new = [&](const Launch& launch) {
        return std::ranges::none_of(
            during, [&](const Launch& earlier) { return earlier.stack.id == launch.stack.id; });
    };
    return during.size() >= std::max(kVeryMany, 10 * after.size()) &&
           uint64_t(std::ranges::count_if(after, is_new)) < kSeveral;
}

// It went on acquiring at its peak for a good while, as a queue with a bound does.
bool has_levelled_off(const Site& site) {
    const uint64_t pace = std::max<uint64_t>((site.last_rise_step - site.first_step) / site.rises, 1);
    const uint64_t missed_rises = (site.last_step - std::min(site.last_step, site.last_rise_step)) / pace;
    return missed_rises >= std::max(2 * kSeveral, site.rises / 5) &&
           site.acquired_count <= 2 * site.count_at_peak && site.live_count <= site.count_at_peak + kSeveral;
}

// Judged by both clocks: time passes in steps that acquire nothing, and steps pass in no time.
bool grew_until_the_end(const Run& run, const Site& site) {
    const Process& process = run[site.stack.process];
    Time quiet = process.ending.time - site.last_rise;
    // Nobody saw it go, so it lived on for a while. Long enough, at least, for starting a pool not to count.
    if (process.ending.kind == Ending::Kind::unknown) {
        quiet += site.resource == Resource::thread && site.rises <= kLargestPool ? 250ms : 25ms;
    }
    const uint64_t quiet_steps = process.acquisitions - std::min(process.acquisitions, site.last_rise_step);
    // A framework allocates tensors for all that it does, and then takes its time to exit.
    if (site.resource == Resource::tensor) quiet = {};
    return quiet <= std::max<Time>((site.last_rise - site.first) / 2, 1ms) &&
           (quiet_steps <= (site.last_rise_step - site.first_step) / 2 || grew_with_all_the_work(run, site));
}

// Every program keeps some of these, and builds some up.
bool is_sizeable(const Run& run, const Site& site) {
    if (is_coarsely_sampled(run, site)) return site.live >= kClearOfCoarseNoise;
    switch (site.resource) {
        case Resource::host_memory:
            return site.live >= (takes_turns(site) && site.last_rise - site.first >= 2s ? 8U : 16U) << 20;
        case Resource::shared_memory: return site.live_count >= 32;
        case Resource::mapping: return site.live_count > kLargestPool;
        default: return site.live >= 32;
    }
}

// What a compiler or a worker holds goes with it.
bool is_short_lived_helper(const Run& run, const Process& process) {
    return process.parent && process.ending.is_clean() &&
           process.ending.time - process.started < run.ending().time / 2;
}

// A launcher keeps a child and a few pipes for each rank, however long starting them all takes.
bool is_for_its_ranks(const Run& run, const Site& site) {
    if (site.resource != Resource::child_process && site.resource != Resource::descriptor) return false;
    const auto is_its_own = [&](const Rank& rank) {
        std::optional<ProcessId> ancestor = rank.process;
        // Past an exec, and a wrapper script or two.
        for (int level = 0; level < 6 && ancestor; ++level) {
            if ((ancestor = run[*ancestor].parent) == site.stack.process) return true;
        }
        return false;
    };
    const uint64_t each = site.resource == Resource::descriptor ? 2 : 1;
    return site.live <= each * uint64_t(std::ranges::count_if(run.ranks.all, is_its_own));
}

bool is_growing_on_host(const Run& run, const Site& site, uint64_t steps) {
    const Process& process = run[site.stack.process];
    if (site.rises < kSeveral || site.live < site.peak / 2 || !is_sizeable(run, site) ||
        is_short_lived_helper(run, process) || is_importing(run[site.stack]) || is_for_its_ranks(run, site))
        return false;
    const Time span = site.last_rise - site.first;
    const uint64_t quiet_steps = steps - std::min(steps, site.last_rise_step);
    // As in grew_until_the_end.
    const Time unseen = process.ending.kind == Ending::Kind::unknown ? 100ms : 0ms;
    if (process.ending.time - site.last_rise + unseen > std::max<Time>(span / 2, 1ms) ||
        quiet_steps > (site.last_rise_step - site.first_step) / 4)
        return false;
    if (!is_measured_in_bytes(site.resource) && site.live <= kLargestPool && is_filling_up(site))
        return false;
    // Loading data and starting a pool have a leak's shape too, while they last. A loop does other work
    // between.
    if (takes_turns(site) && site.rises >= kVeryMany && grew_steadily(site)) return true;
    if (site.resource == Resource::host_memory) return span >= 500ms && grew_steadily(site);
    return site.rises > kLargestPool ? span < 250ms || grew_steadily(site)
                                     : span >= 250ms && grew_steadily(site);
}

// A bounded buffer is filled under one caller, and its items are then replaced under another.
bool only_replaces(const Run& run, const Site& site) {
    const Frame* line = run[site.stack].call_site();
    if (line == nullptr || line->is_in_library()) return false;
    const Time middle = site.first + (site.last_rise - site.first) / 2;
    int64_t lost[2] = {};  // by the others, in each half of its growth
    for (const Site& other : run.sites) {
        // The filling has no stack if the table of sites was full then.
        const bool has_stack = other.stack.id != format::StackId::none;
        if (other.stack.process != site.stack.process || other.device != site.device ||
            other.first >= site.first || (has_stack && other.last_step > site.first_step) ||
            (other.resource != site.resource &&
             !(is_host_memory(other.resource) && is_host_memory(site.resource))))
            continue;
        const Frame* theirs = run[other.stack].call_site();
        if (has_stack && (theirs == nullptr || theirs->name() != line->name() || theirs->line != line->line))
            continue;
        // One sample can have both the filling and the first replacements.
        const auto then = std::ranges::lower_bound(other.samples, site.first, {}, &Sample::time);
        const uint64_t at_first =
            std::max(level_of(other, site.first), then != other.samples.end() ? then->high : 0);
        lost[0] += int64_t(at_first - level_of(other, middle));
        lost[1] += int64_t(level_of(other, middle) - level_of(other, site.last_rise));
    }
    // Host memory is only sampled.
    const uint64_t most = is_host_memory(site.resource) ? site.live / 3 * 2 : site.live / 10 * 9;
    return std::min(lost[0], lost[1]) > int64_t(site.live / 5) && lost[0] + lost[1] > int64_t(most);
}

// A context takes its memory along, and many programs end with cudaDeviceReset.
bool went_with_its_context(const Run& run, const Site& site) {
    const auto calls = [&](std::initializer_list<const char*> names) {
        uint64_t count = 0;
        for (const char* name : names) count += run.calls.contains(name) ? run.calls.at(name).count : 0;
        return count;
    };
    if (site.count_at_peak < kVeryMany || !takes_turns(site) || site.last_rise - site.first < 250ms ||
        calls({"cudaDeviceReset", "cuDevicePrimaryCtxReset", "cuDevicePrimaryCtxRelease", "cuCtxDestroy"}) ==
            0)
        return false;
    uint64_t freed_on_the_way = 0;
    for (const Site& other : run.sites) {
        if (other.resource == Resource::device_memory)
            freed_on_the_way += other.acquired_count - std::min(other.acquired_count, other.count_at_peak);
    }
    // The runtime's call may be passed on to the driver's.
    const uint64_t frees = std::max(calls({"cudaFree", "cudaFreeAsync", "cudaFreeArray"}),
                                    calls({"cuMemFree", "cuMemFreeAsync", "cuArrayDestroy", "cuMemRelease"}));
    // Whichever sites the other frees were for, they are too few for this one.
    return frees < freed_on_the_way + site.count_at_peak / 2;
}

// Whether the line lets go of something in so many words. Any line can set off a collection, or end a
// function.
bool is_a_clean_up(const Frame& frame) {
    const std::string text = symbols::statement_at(frame.file, frame.line);
    return symbols::has_any_word(text, {"close", "clear", "del", "pop", "popleft", "release", "unlink"}) ||
           text.ends_with("= None") || text.ends_with("= []") || text.ends_with("= {}");
}

// A finalizer closes what it has, whyever its object went.
Stack outside_finalizers(Stack stack) {
    const auto outermost =
        std::ranges::find(stack.frames.rbegin(), stack.frames.rend(), "__del__", &Frame::function);
    stack.frames.erase(stack.frames.begin(), outermost.base());
    return stack;
}

// What is tidied up after Ctrl-C had no end of its own. A function's variables go in the line that called it.
bool was_emptied_on_purpose(const Run& run, const Site& site) {
    const Stack emptying = outside_finalizers(run[site.emptied_by]);
    const auto is_later = [&](Time signal) { return signal >= site.first; };
    if (!has_own_frames(emptying) || std::ranges::any_of(run[site.stack.process].asked_to_stop, is_later))
        return false;
    const Frame& line = *emptying.call_site();
    const auto is_that_line = [&](const Frame& caller) {
        return caller.shares_function_with(line) && caller.line == line.line;
    };
    return emptying.has("__exit__", "/contextlib.py") ||
           (is_a_clean_up(line) && std::ranges::none_of(run[site.stack].frames, is_that_line));
}

// A pool's pipes and processes are closed at the end too, and are no leak.
bool may_be_freed_by_teardown(const Run& run, const Site& site) {
    if (site.resource == Resource::tensor) return !was_freed_as_planned(run, site);
    if (site.resource == Resource::device_memory) return went_with_its_context(run, site);
    if (site.resource == Resource::thread) return has_left_many_pools(run, site);
    return is_of_the_host(site.resource) && site.resource != Resource::child_process &&
           (site.resource == Resource::host_memory || site.count_at_peak >= kVeryMany) &&
           std::ranges::any_of(run[site.stack].frames, &Frame::is_python) &&
           !was_emptied_on_purpose(run, site);
}

bool has_idled_since(const Process& process, Time time) {
    const auto first = std::ranges::upper_bound(process.usage, time, {}, &Usage::time);
    return first != process.usage.end() &&
           (process.usage.back().cpu - first->cpu) * 5 < process.usage.back().time - first->time;
}

}  // namespace

bool is_coarsely_sampled(const Run& run, const Site& site) {
    return is_host_memory(site.resource) && !run[site.stack.process].samples_heap_finely;
}

bool takes_turns(const Site& site) { return site.last_rise_step - site.first_step >= site.rises * 3 / 2; }

bool has_grown_amid_work(const Run& run, const Site& site) {
    const auto churns_meanwhile = [&](const Site& other) { return churns_beside(other, site); };
    return launches_between(run, site.stack.process, site.first, site.last_rise).size() >= kSeveral ||
           (takes_turns(site) && std::ranges::any_of(run.sites, churns_meanwhile));
}

bool grew_until_memory_ran_out(const Run& run, const Site& site) {
    return std::ranges::any_of(run.failures, [&](const Failure& failure) {
        const uint64_t capacity = failure.device ? run[failure.device->card].capacity : 0;
        return failure.kind == FailureKind::out_of_memory && failure.stack.process == site.stack.process &&
               (capacity == 0 || failure.requested <= capacity) && failure.device == site.device &&
               failure.later_successes == 0 && failure.time >= site.last_rise;
    });
}

uint64_t gained_after(const Run& run, const Site& site, uint64_t Site::*level) {
    uint64_t total = 0;
    for (const Site& later : run.sites) {
        if (later.stack.process == site.stack.process && later.resource == site.resource &&
            later.device == site.device && later.first_step > site.last_rise_step)
            total += later.*level;
    }
    return total;
}

bool is_importing(const Stack& stack) {
    // Only below the user's own code: a script can do all of its work while it is being imported.
    for (const Frame& frame : stack.frames) {
        if (!frame.is_python) continue;
        if (!frame.is_in_library()) break;
        if (frame.file.starts_with("<frozen importlib")) return true;
    }
    return false;
}

bool is_growing(const Run& run, const Site& site, uint64_t host_steps) {
    if (site.rises >= kSeveral && is_start_of_one_pool(run, site)) return false;
    if (site.resource == Resource::graph ? !are_graphs_lost(run, site) : is_for_its_graphs(run, site))
        return false;
    if (is_of_the_host(site.resource))
        return is_growing_on_host(run, site, host_steps) && !only_replaces(run, site);
    if (site.rises < kSeveral || site.live < site.peak / 2 || !grew_until_the_end(run, site) ||
        has_levelled_off(site) || is_planned(run, site) || only_replaces(run, site))
        return false;
    // Growth that is over in a blink has the scheduler's shape, not the program's. It counts only if it
    // is plainly a loop's: very long, taking turns with other work, or ended by a full device.
    const Time span = site.last_rise - site.first;
    const bool is_a_loop = takes_turns(site) || grew_until_memory_ran_out(run, site) ||
                           site.rises >= (is_measured_in_bytes(site.resource) ? kVeryMany : kLargestPool + 1);
    if (is_a_loop && span < 250ms) return true;
    return span >= 10ms && grew_steadily(site) &&
           (!has_only_a_tail_left(run, site) || grew_until_memory_ran_out(run, site));
}

bool grew_until_idle(const Run& run, const Site& site, uint64_t host_steps) {
    const ProcessId process = site.stack.process;
    if (site.resource == Resource::graph || site.rises < kVeryMany || site.live < site.peak / 2 ||
        !takes_turns(site) || !grew_steadily(site) || only_replaces(run, site))
        return false;
    const auto steps_since = [&](uint64_t steps) { return steps - std::min(steps, site.last_rise_step); };
    const uint64_t steps_of_growth = site.last_rise_step - site.first_step;
    if (is_of_the_host(site.resource)) {
        return has_idled_since(run[process], site.last_rise) && is_sizeable(run, site) &&
               !is_importing(run[site.stack]) && site.last_rise - site.first >= 500ms &&
               steps_since(host_steps) <= steps_of_growth / 20;
    }
    const bool did_nothing_since =
        steps_since(run[process].acquisitions) <= 2 * (steps_of_growth / site.rises + 1) &&
        launches_between(run, process, site.last_rise).size() * kVeryMany / 2 <=
            launches_between(run, process, site.first).size();
    return run.stall && did_nothing_since && has_grown_amid_work(run, site) && !has_levelled_off(site) &&
           !is_planned(run, site);
}

std::optional<Site> late_part_of(const Site& site) {
    if (site.rises < kVeryMany) return std::nullopt;
    const Time span = site.last_rise - site.first;
    const Time early = site.first + span / 4;
    uint64_t usual = 0;
    uint64_t highest = 0;
    Time start = site.first;
    for (const Sample& sample : site.samples) {
        if (sample.time <= early) usual = std::max(usual, sample.high);
        highest = std::max(highest, sample.high);
        if (sample.time >= site.last_rise || sample.level > usual) continue;
        // It has come down from a height before, and may again.
        if (highest > site.peak / 4) return std::nullopt;
        start = sample.time;
    }
    if (usual > site.peak / 16 || start <= early) return std::nullopt;
    const double share = double((site.last_rise - start).count()) / double(span.count());
    const auto steps = uint64_t(std::min(share * double(site.last_rise_step - site.first_step), 1e18));
    Site late = site;
    late.first_step = std::max(site.first_step, site.last_rise_step - std::max(steps, site.rises));
    late.first = start;
    return late;
}

Site before_teardown(const Run& run, Site site) {
    // Python need not get round to all of it, and a small part is enough to hide the last of the growth.
    const bool has_lost_its_end = run[site.stack.process].ending.kind == Ending::Kind::exited &&
                                  site.live < site.peak && !grew_steadily(site);
    if ((site.live >= site.peak / 2 && !has_lost_its_end) || !may_be_freed_by_teardown(run, site))
        return site;
    std::erase_if(site.samples, [&](const Sample& sample) { return sample.time >= site.last_rise; });
    site.samples.push_back({site.last_rise, site.peak, site.peak, site.peak});
    site.live = site.peak;
    site.live_count = site.count_at_peak;
    return site;
}

}  // namespace gputrace
