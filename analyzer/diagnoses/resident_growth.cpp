// The monitor sees a process grow, and no leak is known to hold that memory. Coarse samples name its lines.
#include <fmt/format.h>

#include <algorithm>
#include <span>

#include "analyzer/diagnoses/diagnoses.h"
#include "analyzer/diagnoses/holdings.h"
#include "analyzer/model/growth.h"
#include "analyzer/model/wording.h"

namespace gputrace {
namespace {

constexpr const char* kSamplingAdvice =
    "If it is not loading data or reading mapped files, run it again with GPUTRACE_HEAP=1, which names the "
    "line that leaks.";
constexpr const char* kUnsampledAdvice =
    "No line holds that much. Look for mapped files, or a library with an allocator of its own: for pyarrow, "
    "set ARROW_DEFAULT_MEMORY_POOL=system.";

struct Rise {
    ProcessId process{};
    uint64_t bytes = 0;
    Time from{};
    Time to{};
};

// A process lets go of its memory as it ends.
std::span<const Usage> before_its_end(std::span<const Usage> usage) {
    const auto rising = size_t(std::ranges::max_element(usage, {}, &Usage::resident) - usage.begin()) + 1;
    return rising < usage.size() && rising >= usage.size() - usage.size() / 12 - 1 ? usage.first(rising)
                                                                                   : usage;
}

// By the troughs, since each step's own memory comes and goes. The first part of its life is for loading.
Rise steady_rise_of(const Run& run, ProcessId id) {
    const std::span<const Usage> usage = before_its_end(run[id].usage);
    constexpr size_t kParts = 6;
    const size_t length = usage.size() / kParts;
    if (length < 3) return {};
    std::vector<Usage> troughs;
    for (size_t part = 1; part < kParts; ++part)
        troughs.push_back(std::ranges::min(usage.subspan(part * length, length), {}, &Usage::resident));
    const uint64_t bytes = troughs.back().resident - std::min(troughs.back().resident, troughs[0].resident);
    const auto levels_off = [&](const Usage& earlier, const Usage& later) {
        return later.resident < earlier.resident + bytes / 8;
    };
    if (std::ranges::adjacent_find(troughs, levels_off) != troughs.end()) return {};
    return {id, bytes, troughs[0].time, troughs.back().time};
}

bool is_accounted_for(const Run& run, ProcessId process, uint64_t rise) {
    uint64_t held = 0;
    for (const Site& site : run.sites) {
        if (site.stack.process == process && counts_against(site.resource, Limit::system_memory) &&
            site.last_rise > run[process].started + (run[process].ending.time - run[process].started) / 2)
            held += site.peak;
    }
    return held >= rise / 2;
}

bool has_samples(const Run& run, ProcessId process) {
    return std::ranges::any_of(run.sites, [&](const Site& site) {
        return site.stack.process == process && is_host_memory(site.resource);
    });
}

struct Gain {
    const Timeline* timeline;
    uint64_t bytes;
};

// Largest first. A reservation that is never touched gains far more than the process does.
std::vector<Gain> gains_during(const Evidence& evidence, const Rise& rise) {
    std::vector<Gain> gains;
    for (const Timeline& timeline : evidence.timelines) {
        const Site& site = timeline.site;
        if (site.stack.process != rise.process || !is_coarsely_sampled(evidence.run, site)) continue;
        const uint64_t before = timeline.level_at(rise.from);
        const uint64_t after = timeline.level_at(rise.to);
        if (before < after && after - before <= 4 * rise.bytes) gains.push_back({&timeline, after - before});
    }
    std::ranges::stable_sort(gains, std::greater(), &Gain::bytes);
    return gains;
}

// Those that matter, and rose in both halves of the time.
void keep_steady_ones(const Rise& rise, std::vector<Gain>& gains) {
    const uint64_t least = std::max(gains[0].bytes / 4, rise.bytes / 10);
    std::erase_if(gains, [&](const Gain& gain) {
        const Timeline& timeline = *gain.timeline;
        const uint64_t midway = timeline.level_at(rise.from + (rise.to - rise.from) / 2);
        return gain.bytes < least || timeline.site.stack.id == format::StackId::none ||
               midway <= timeline.level_at(rise.from) || midway >= timeline.level_at(rise.to);
    });
}

void blame_lines(const Run& run, const std::vector<Gain>& gains, Finding& finding) {
    for (const Gain& gain : gains) {
        const Site& site = gain.timeline->site;
        const std::string extent = extent_of(run, site, site.peak, site.count_at_peak, site.last_rise);
        finding.blame(holder_party(run, site, "grew to " + extent, site.peak, site.count_at_peak));
    }
    const Timeline& largest = *gains[0].timeline;
    finding.add_sentence(fmt::format("Meanwhile {} allocated about {}, and kept it.",
                                     wording::place_past_helpers(run, largest.site.stack),
                                     wording::bytes(gains[0].bytes)));
    finding.advice =
        fmt::format("If it is loading data, that is no fault. {}", leak_advice(run, largest.site));
}

}  // namespace

Findings describe_resident_growth(const Evidence& evidence) {
    const Run& run = evidence.run;
    Rise most;
    for (size_t i = 0; i < run.processes.size(); ++i) {
        const Process& process = run.processes[i];
        if (process.ending.is_over() && process.ending.time < run.ending().time / 10 * 9) continue;
        const Rise rise = steady_rise_of(run, ProcessId(i));
        if (rise.bytes > most.bytes &&
            !(process.samples_heap_finely && is_accounted_for(run, ProcessId(i), rise.bytes)))
            most = rise;
    }
    if (most.bytes < kClearOfCoarseNoise) return {};
    const Process& process = run[most.process];
    Finding finding{
        "host-memory-growth",
        Severity::note,
        fmt::format("The resident memory of process {} grew steadily to {}, by {} in {}.", process.pid,
                    wording::bytes(std::ranges::max(process.usage, {}, &Usage::resident).resident),
                    wording::bytes(most.bytes), wording::duration(most.to - most.from)),
        process.samples_heap_finely ? kUnsampledAdvice : kSamplingAdvice,
        {},
        {}};
    std::vector<Gain> gains = gains_during(evidence, most);
    uint64_t gained = 0;
    for (const Gain& gain : gains) gained += gain.bytes;
    if (gained >= most.bytes / 2) {
        // A short job can spend most of its life loading its libraries.
        if (is_importing(run[gains[0].timeline->site.stack])) return {};
        keep_steady_ones(most, gains);
        if (!gains.empty()) blame_lines(run, gains, finding);
    } else if (has_samples(run, most.process)) {
        finding.advice = kUnsampledAdvice;
    }
    return {finding};
}

}  // namespace gputrace
