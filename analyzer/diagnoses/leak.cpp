// Call sites that hold more and more. What is merely left at the end is a note: pools never free.
#include <fmt/format.h>

#include <algorithm>

#include "analyzer/diagnoses/diagnoses.h"
#include "analyzer/model/timelines.h"
#include "analyzer/model/wording.h"

namespace gputrace {
namespace {

struct Remedy {
    const char* kind;
    const char* advice;
};

Remedy remedy_for(Resource resource) {
    switch (resource) {
        case Resource::device_memory:
            return {"device-memory-leak",
                    "Free these allocations when each step is done with them, or allocate once and reuse."};
        case Resource::cublas_handle:
            return {"handle-leak",
                    "Create one cuBLAS handle per thread and reuse it, or call cublasDestroy: each holds "
                    "device memory."};
        case Resource::thread: break;
    }
    return {
        "thread-leak",
        "Stop and join each thread when its work is done, or keep a pool: each holds its stack until then."};
}

Party holder_of(const Run& run, const Site& site, std::string role) {
    const int32_t pid = run[site.stack.process].pid;
    Party holder{std::move(role), fmt::format("process {}", pid), pid, pid, run[site.stack], {}, {},
                 site.live_count};
    if (site.resource == Resource::device_memory) holder.bytes = site.live;
    return holder;
}

// Whether the memory was allocated inside the call that made a leaking handle.
bool belongs_to_handle(const Run& run, const Site& memory, const Timeline& other) {
    const Site& handle = other.site;
    return other.is_growing && handle.resource == Resource::cublas_handle &&
           memory.resource == Resource::device_memory && handle.stack.process == memory.stack.process &&
           run[memory.stack].signature().ends_with(run[handle.stack].signature());
}

std::string states_of_threads(const Run& run, const Site& site) {
    const std::string signature = run[site.stack].signature();
    const auto running = uint64_t(std::ranges::count_if(run.threads, [&](const Thread& thread) {
        return thread.process == site.stack.process && !thread.ended &&
               run[thread.creation_stack].signature() == signature;
    }));
    const uint64_t unjoined = site.live - std::min(site.live, running);
    if (unjoined == 0) return ", all still running";
    return running == 0 ? ", all ended and never joined"
                        : fmt::format(", {} of them ended and never joined", unjoined);
}

Finding explain_growth(const Run& run, const Timeline& timeline, const std::vector<Timeline>& all) {
    const Site& site = timeline.site;
    std::string extent = wording::amount(site.resource, site.live);
    if (site.resource == Resource::device_memory)
        extent += " in " + wording::counted(site.live_count, "allocation");
    if (site.resource == Resource::thread) extent += states_of_threads(run, site);
    uint64_t own_memory = 0;
    for (const Timeline& other : all)
        own_memory += belongs_to_handle(run, other.site, timeline) ? other.site.live : 0;
    if (own_memory != 0) extent += " with " + wording::amount(Resource::device_memory, own_memory);

    Finding finding{
        remedy_for(site.resource).kind,
        Severity::warning,
        fmt::format("Leak: {} holds {}, after growing steadily for {}, and was still growing at the end.",
                    wording::place(run[site.stack]), extent, wording::duration(site.last_rise - site.first)),
        remedy_for(site.resource).advice,
        {},
        {}};
    finding.blame(holder_of(run, site, "holds " + extent));
    if (own_memory != 0) finding.culprits[0].bytes = own_memory;
    return finding;
}

}  // namespace

Findings find_leaks(const Evidence& evidence) {
    const Run& run = evidence.run;
    const std::vector<Timeline> timelines = timelines_of(run);
    Findings findings;
    Finding left{"memory-left-at-exit",
                 Severity::note,
                 "",
                 "That is normal for pools and caches. `gputrace leaks` shows each site over time.",
                 {},
                 {}};
    uint64_t bytes_left = 0;
    for (const Timeline& timeline : timelines) {
        const Site& site = timeline.site;
        if (std::ranges::any_of(timelines,
                                [&](const Timeline& other) { return belongs_to_handle(run, site, other); }))
            continue;
        if (timeline.is_growing) {
            add_or_merge(findings, explain_growth(run, timeline, timelines));
        } else if (site.resource == Resource::device_memory && site.live != 0 &&
                   run[site.stack.process].ending.kind == Ending::Kind::exited) {
            bytes_left += site.live;
            if (left.culprits.size() < 3)
                left.blame(holder_of(run, site, "holds " + wording::bytes(site.live)));
        }
    }
    left.summary = fmt::format("{} was still allocated at exit, and was not growing.",
                               wording::amount(Resource::device_memory, bytes_left));
    if (bytes_left != 0) findings.push_back(std::move(left));
    return findings;
}

}  // namespace gputrace
