// Ranks that each work on their own GPU, and also opened a context on GPU 0 by touching CUDA before
// choosing it. Each such context takes hundreds of megabytes from the rank that works there.
#include <fmt/format.h>

#include <algorithm>

#include "analyzer/diagnoses/diagnoses.h"
#include "analyzer/model/wording.h"

namespace gputrace {
namespace {

struct Use {
    const Site* context = nullptr;
    uint64_t peak_bytes = 0;
};

using UsesByDevice = std::map<Device, Use>;

std::map<ProcessId, UsesByDevice> uses_of(const Run& run) {
    std::map<ProcessId, UsesByDevice> uses;
    for (const Site& site : run.sites) {
        if (site.device && site.resource == Resource::context)
            uses[site.stack.process][*site.device].context = &site;
    }
    for (const Site& site : run.sites) {
        if (!site.device || site.resource != Resource::device_memory || !uses.contains(site.stack.process))
            continue;
        UsesByDevice& own = uses[site.stack.process];
        if (own.contains(*site.device)) own[*site.device].peak_bytes += site.peak;
    }
    return uses;
}

// Its context on device 0, if it has just one other device and does its work there.
const Site* stray_context(const UsesByDevice& uses) {
    if (uses.size() != 2) return nullptr;
    const bool is_first = uses.begin()->first.ordinal == 0;
    const auto& [device, zero] = is_first ? *uses.begin() : *uses.rbegin();
    const Use& other = (is_first ? *uses.rbegin() : *uses.begin()).second;
    constexpr uint64_t kScraps = 32 << 20;
    const bool works_elsewhere = zero.peak_bytes <= other.peak_bytes / 4 &&
                                 zero.peak_bytes <= std::max(kScraps, other.peak_bytes / 20);
    return device.ordinal == 0 && works_elsewhere ? zero.context : nullptr;
}

}  // namespace

Findings find_stray_contexts(const Evidence& evidence) {
    const Run& run = evidence.run;
    std::map<CardId, std::vector<const Site*>> strays;
    std::map<CardId, size_t> users;
    for (const auto& [process, uses] : uses_of(run)) {
        for (const auto& [device, use] : uses) ++users[device.card];
        if (const Site* context = stray_context(uses)) strays[context->device->card].push_back(context);
    }
    Findings findings;
    for (const auto& [card, contexts] : strays) {
        if (users[card] < 2) continue;
        Finding finding{
            "stray-contexts",
            Severity::warning,
            fmt::format("{} that work{} on other GPUs also opened a context on {}, in {}.",
                        wording::counted(contexts.size(), "process"), contexts.size() == 1 ? "s" : "",
                        wording::device(run, contexts[0]->device), wording::place(run[contexts[0]->stack])),
            "Choose the rank's device (torch.cuda.set_device, cudaSetDevice) before anything touches CUDA, "
            "and load checkpoints with map_location.",
            {},
            {}};
        for (const Site* context : contexts) finding.blame(site_party(run, *context, "opened it here", 1, 1));
        findings.push_back(std::move(finding));
    }
    return findings;
}

}  // namespace gputrace
