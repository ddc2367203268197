// The monitor sees a process grow, and no line is known to hold that memory.
#include <fmt/format.h>

#include <algorithm>
#include <span>

#include "analyzer/diagnoses/diagnoses.h"
#include "analyzer/diagnoses/holdings.h"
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
    const Process* process = nullptr;
    uint64_t bytes = 0;
    Time span{};
};

// By the troughs, since each step's own memory comes and goes. The first part of its life is for loading.
Rise steady_rise_of(const Process& process) {
    constexpr size_t kParts = 6;
    const size_t length = process.usage.size() / kParts;
    if (length < 3) return {};
    std::vector<Usage> troughs;
    for (size_t part = 1; part < kParts; ++part)
        troughs.push_back(
            std::ranges::min(std::span(process.usage).subspan(part * length, length), {}, &Usage::resident));
    const uint64_t bytes = troughs.back().resident - std::min(troughs.back().resident, troughs[0].resident);
    const auto levels_off = [&](const Usage& earlier, const Usage& later) {
        return later.resident < earlier.resident + bytes / 8;
    };
    if (std::ranges::adjacent_find(troughs, levels_off) != troughs.end()) return {};
    return {&process, bytes, troughs.back().time - troughs[0].time};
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

}  // namespace

Findings describe_resident_growth(const Evidence& evidence) {
    constexpr uint64_t kLeast = 128 << 20;
    const Run& run = evidence.run;
    Rise most;
    for (size_t i = 0; i < run.processes.size(); ++i) {
        const Process& process = run.processes[i];
        if (process.ending.is_over() && process.ending.time < run.ending().time / 10 * 9) continue;
        const Rise rise = steady_rise_of(process);
        if (rise.bytes > most.bytes &&
            !(samples_heap(process) && is_accounted_for(run, ProcessId(i), rise.bytes)))
            most = rise;
    }
    if (most.bytes < kLeast) return {};
    return {
        {"host-memory-growth",
         Severity::note,
         fmt::format("The resident memory of process {} grew steadily to {}, by {} in {}.", most.process->pid,
                     wording::bytes(std::ranges::max(most.process->usage, {}, &Usage::resident).resident),
                     wording::bytes(most.bytes), wording::duration(most.span)),
         samples_heap(*most.process) ? kUnsampledAdvice : kSamplingAdvice,
         {},
         {}}};
}

}  // namespace gputrace
