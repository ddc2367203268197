// Call sites that hold more and more. What is merely left at the end is a note: pools never free.
#include <fmt/format.h>

#include <algorithm>

#include "analyzer/diagnoses/diagnoses.h"
#include "analyzer/model/wording.h"

namespace gputrace {
namespace {

const char* kind_of_leak(Resource resource) {
    switch (resource) {
        case Resource::device_memory: return "device-memory-leak";
        case Resource::tensor: return "tensor-leak";
        case Resource::pinned_memory: return "pinned-memory-leak";
        case Resource::thread: return "thread-leak";
        default: return "handle-leak";
    }
}

bool is_library_handle(Resource resource) {
    return resource == Resource::cublas_handle || resource == Resource::cublaslt_handle ||
           resource == Resource::cudnn_handle;
}

// Whether `part` only grows because `whole` does: it was acquired inside the call that made a library's
// handle, or is the pool that tensors are cut from.
bool is_part_of(const Run& run, const Site& part, const Site& whole) {
    if (part.stack.process != whole.stack.process || part.resource == whole.resource) return false;
    if (whole.resource == Resource::tensor) return part.device == whole.device && is_pool_segment(run, part);
    return is_library_handle(whole.resource) &&
           run[part.stack].signature().ends_with(run[whole.stack].signature());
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

Finding explain_growth(const Run& run, const Site& site, const std::vector<const Site*>& growing) {
    std::string extent = wording::amount(site.resource, site.live);
    if (is_measured_in_bytes(site.resource))
        extent += " in " + wording::counted(site.live_count, "allocation");
    if (site.resource == Resource::thread) extent += states_of_threads(run, site);
    uint64_t own_memory = 0;
    for (const Site* other : growing) {
        if (is_library_handle(site.resource) && other->resource == Resource::device_memory &&
            is_part_of(run, *other, site))
            own_memory += other->live;
    }
    if (own_memory != 0) extent += " with " + wording::amount(Resource::device_memory, own_memory);

    Finding finding{
        kind_of_leak(site.resource),
        Severity::warning,
        fmt::format("Leak: {} holds {}, after growing steadily for {}, and was still growing at the end.",
                    wording::place_past_helpers(run, site.stack), extent,
                    wording::duration(site.last_rise - site.first)),
        leak_advice(site.resource),
        {},
        {}};
    if (is_pool_segment(run, site)) {
        finding.advice =
            "PyTorch's cache grows though no site keeps its tensors, as it does when sizes keep changing: "
            "try "
            "PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True.";
    }
    finding.blame(site_party(run, site, "holds " + extent, site.live, site.live_count));
    if (own_memory != 0) finding.culprits[0].bytes = own_memory;
    return finding;
}

void note_what_is_left(const Evidence& evidence, Findings& findings) {
    Finding note{"memory-left-at-exit",
                 Severity::note,
                 "",
                 "That is normal for pools and caches. `gputrace leaks` shows each site over time.",
                 {},
                 {}};
    uint64_t bytes = 0;
    for (const Timeline& timeline : evidence.timelines) {
        const Site& site = timeline.site;
        const bool has_exited = evidence.run[site.stack.process].ending.is_clean();
        if (timeline.is_growing || site.resource != Resource::device_memory || site.live == 0 || !has_exited)
            continue;
        bytes += site.live;
        if (note.culprits.size() < 3)
            note.blame(site_party(evidence.run, site, "holds " + wording::bytes(site.live), site.live,
                                  site.live_count));
    }
    note.summary = fmt::format("{} was still allocated at exit, and was not growing.",
                               wording::amount(Resource::device_memory, bytes));
    if (bytes != 0) findings.push_back(std::move(note));
}

}  // namespace

const char* leak_advice(Resource resource) {
    switch (resource) {
        case Resource::tensor:
            return "Something keeps these tensors from every step, often with their graphs: keep loss.item() "
                   "or tensor.detach().cpu() instead.";
        case Resource::device_memory:
        case Resource::pinned_memory:
            return "Free these allocations when each step is done with them, or allocate once and reuse.";
        case Resource::thread:
            return "Stop and join each thread when its work is done, or keep a pool: each holds its stack "
                   "until then.";
        default:
            return "Create these once and reuse them, or destroy each when it is done with: they hold device "
                   "memory.";
    }
}

Findings find_leaks(const Evidence& evidence) {
    const Run& run = evidence.run;
    std::vector<const Site*> growing;
    for (const Timeline& timeline : evidence.timelines) {
        if (timeline.is_growing) growing.push_back(&timeline.site);
    }
    Findings findings;
    for (const Site* site : growing) {
        const bool is_part =
            std::ranges::any_of(growing, [&](const Site* whole) { return is_part_of(run, *site, *whole); });
        if (!is_part && !blames(evidence.earlier, run[site->stack]))
            add_or_merge(findings, explain_growth(run, *site, growing));
    }
    note_what_is_left(evidence, findings);
    return findings;
}

}  // namespace gputrace
