// A device ran out of memory. The blame goes to what had piled up, and the call that failed is a victim.
#include <fmt/format.h>

#include <algorithm>
#include <csignal>

#include "analyzer/diagnoses/diagnoses.h"
#include "analyzer/model/growth.h"
#include "analyzer/model/launches.h"
#include "analyzer/model/wording.h"

namespace gputrace {
namespace {

// So many allocations or launches are more than a clean-up.
constexpr uint64_t kWentOn = 16;

// One site as the failure found it.
struct Holder {
    const Site* site;
    uint64_t bytes;
    std::optional<uint64_t> count;  // known for the failing process only
    bool was_growing;
};

struct Ledger {
    std::vector<Holder> holders;  // largest first; tensors instead of the pool segments that hold them
    uint64_t total = 0;           // at the driver
    uint64_t in_other_processes = 0;
};

// A failure ends a loop after a few steps as well as after millions. So the test is only that the site
// kept its own pace up to the failure, by the clock that counts allocations.
bool was_growing(const Run& run, const Site& site, const Failure& failure) {
    constexpr uint64_t kFew = 4;
    if (site.rises < kFew || site.stack.id == format::StackId::none) return false;
    if (site.stack.process != failure.stack.process)
        return failure.time - site.last_rise <= (site.last_rise - site.first) / 4;
    if (came_before_the_work(run, site, failure.time) &&
        run[site.stack].signature() != run[failure.stack].signature())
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
                                  was_growing(run, site, failure)});
    }
    std::ranges::stable_sort(ledger.holders, std::greater(), &Holder::bytes);
    return ledger;
}

// Those that were growing, if they hold enough to matter, and another process's that holds most of the
// device; otherwise the largest.
std::vector<Holder> to_blame(const Ledger& ledger, const Failure& failure) {
    std::vector<Holder> growing;
    std::vector<Holder> large;
    for (const Holder& holder : ledger.holders) {
        const bool is_intruder =
            holder.site->stack.process != failure.stack.process && holder.bytes > ledger.total / 2;
        if (is_intruder || (holder.was_growing && holder.bytes >= ledger.total / 50))
            growing.push_back(holder);
        if (large.empty() || (large.size() < 3 && holder.bytes >= ledger.total / 10)) large.push_back(holder);
    }
    return growing.empty() ? large : growing;
}

std::string extent_of(const Holder& holder, const Failure& failure) {
    std::string text = holder.site->resource == Resource::tensor
                           ? wording::amount(Resource::tensor, holder.bytes)
                           : wording::bytes(holder.bytes);
    if (holder.count) text += " in " + wording::counted(*holder.count, "allocation");
    const std::chrono::duration<double> span = failure.time - holder.site->first;
    if (holder.was_growing && span.count() > 0) {
        text += fmt::format(", growing by {}/s",
                            wording::bytes(uint64_t(std::min(double(holder.bytes) / span.count(), 1e18))));
    }
    return text;
}

bool has_died(const Ending& ending) {
    return ending.kind == Ending::Kind::exited ? ending.code != 0
                                               : ending.is_over() && ending.code == SIGABRT;
}

// The allocator emptied its cache and got what it wanted, or the program made do with less and went on.
bool has_recovered(const Run& run, const Failure& failure) {
    return failure.later_successes != 0 &&
           (failure.largest_later >= std::max<uint64_t>(failure.requested, 1) ||
            !has_died(run[failure.stack.process].ending) || failure.later_successes >= kWentOn);
}

// It took what there was, or does without a workspace, and needs no allocation to show that it works.
bool has_done_without(const Evidence& evidence, const Failure& failure) {
    const Run& run = evidence.run;
    const ProcessId process = failure.stack.process;
    const auto is_fault = [&](const Failure& other) {
        return other.kind == FailureKind::sticky_error && other.stack.process == process;
    };
    if (std::ranges::any_of(run.failures, is_fault)) return false;
    const bool went_on = uint64_t(std::ranges::count(launches_between(run, process, failure.time),
                                                     failure.tid, &Launch::tid)) >= kWentOn;
    const bool is_steady = std::ranges::none_of(ledger_at(evidence, failure).holders, &Holder::was_growing);
    if (has_died(run[process].ending)) return went_on && is_steady && failure.later_successes != 0;
    return is_steady ? went_on || failure.survived >= kWentOn : went_on && failure.survived == 0;
}

// What the line that failed had asked for before, if it gave all of that back.
const Site* earlier_requests(const Evidence& evidence, const Failure& failure) {
    const Run& run = evidence.run;
    const auto found = std::ranges::find_if(run.sites, [&](const Site& site) {
        return site.stack.process == failure.stack.process && site.acquired_count > 1 &&
               site.live_at_failure == 0 && site.peak < failure.requested &&
               run[site.stack].signature() == run[failure.stack].signature();
    });
    return found != run.sites.end() ? &*found : nullptr;
}

// One site asked for more until it was refused: it looked for the limit.
bool was_probing(const Evidence& evidence, const Failure& failure) {
    return evidence.run[failure.stack.process].ending.is_clean() &&
           earlier_requests(evidence, failure) != nullptr &&
           std::ranges::none_of(ledger_at(evidence, failure).holders, &Holder::was_growing);
}

std::string request_of(const Run& run, const Failure& failure) {
    const std::string amount = failure.requested != 0 ? wording::bytes(failure.requested) : "memory";
    return fmt::format("{} asked for {}", wording::place_past_helpers(run, failure.stack), amount);
}

Finding describe_recovery(const Run& run, const Failure& failure) {
    Finding finding{"out-of-memory",
                    Severity::note,
                    fmt::format("{} ran out of memory {}, and the program recovered: last when {}.",
                                wording::capitalized(wording::device(run, failure.device)),
                                wording::counted(failure.count, "time"), request_of(run, failure)),
                    "Each retry costs time, and the job is close to the limit. `gputrace leaks` shows what "
                    "holds the memory.",
                    {},
                    {}};
    finding.add_victim(party(run, failure.tid, "failed in " + failure.call, failure.stack));
    return finding;
}

// Each takes memory that no call shows.
const Site* leaked_contexts(const Evidence& evidence, const Failure& failure) {
    const auto found = std::ranges::find_if(evidence.timelines, [&](const Timeline& timeline) {
        const Site& site = timeline.site;
        return site.resource == Resource::context && site.stack.process == failure.stack.process &&
               is_on_same_card(site, failure) && was_growing(evidence.run, site, failure);
    });
    return found != evidence.timelines.end() ? &found->site : nullptr;
}

// Nothing piled up, and the request itself is what had changed.
void add_larger_request(const Evidence& evidence, const Failure& failure, const Holder& largest,
                        Finding& finding) {
    const Site* earlier = earlier_requests(evidence, failure);
    if (earlier == nullptr || largest.was_growing ||
        failure.requested < earlier->acquired / earlier->acquired_count * 3 / 2)
        return;
    finding.add_sentence(fmt::format("That line's earlier requests were for {} on average, and {} at most.",
                                     wording::bytes(earlier->acquired / earlier->acquired_count),
                                     wording::bytes(earlier->peak)));
    if (failure.requested < largest.bytes / 2) return;
    finding.advice =
        "Find what made that request larger, such as a long sample or a batch that grows, and bound it.";
    Party requester =
        party(evidence.run, failure.tid, "asked for " + wording::bytes(failure.requested), failure.stack);
    finding.blame_first(std::move(requester));
}

Finding explain(const Evidence& evidence, const Failure& failure) {
    const Run& run = evidence.run;
    const Ledger ledger = ledger_at(evidence, failure);
    const uint64_t capacity = failure.device ? run[failure.device->card].capacity : 0;
    // Less than the request was free, so at least this much was in use without a call that was seen.
    const uint64_t unexplained =
        failure.is_capped ? 0 : capacity - std::min(capacity, ledger.total + failure.requested);
    // A handle, a module or a context does not need a quarter of the device.
    const bool is_others_fault = unexplained > ledger.total + (failure.requested != 0 ? 0 : capacity / 4);
    const Site* contexts = unexplained > ledger.total / 2 ? leaked_contexts(evidence, failure) : nullptr;
    const bool could_never_fit = capacity != 0 && failure.requested > capacity;
    const std::vector<Holder> culprits = is_others_fault || could_never_fit || contexts != nullptr
                                             ? std::vector<Holder>{}
                                             : to_blame(ledger, failure);

    Finding finding{"out-of-memory",
                    Severity::error,
                    "Out of memory on " + wording::device(run, failure.device) + ": ",
                    "",
                    {},
                    {}};
    if (could_never_fit) {
        finding.summary += request_of(run, failure) + ", which is more than the whole device has.";
        finding.advice = "Check how that size was computed, or split the work.";
        if (int64_t(failure.requested) < 0)
            finding.advice =
                fmt::format("That size is {} as a signed number: look for an int that overflowed.",
                            int64_t(failure.requested));
        finding.blame(
            party(run, failure.tid, "asked for " + wording::bytes(failure.requested), failure.stack));
    } else if (contexts != nullptr) {
        const std::string extent = wording::amount(Resource::context, contexts->count_at_failure);
        finding.summary +=
            fmt::format("{} held {}, when {}.", wording::place_past_helpers(run, contexts->stack), extent,
                        request_of(run, failure));
        finding.advice = leak_advice(Resource::context);
        finding.blame(site_party(run, *contexts, "held " + extent, contexts->live_at_failure,
                                 contexts->count_at_failure));
    } else if (culprits.empty() && failure.is_capped) {
        finding.summary += request_of(run, failure) + ".";
        finding.blame(
            party(run, failure.tid, "asked for " + wording::bytes(failure.requested), failure.stack));
    } else if (culprits.empty()) {
        finding.summary += request_of(run, failure) + ", and most of the memory in use is not this job's.";
        finding.advice =
            "Look for other processes on this GPU with nvidia-smi, or choose another with "
            "CUDA_VISIBLE_DEVICES.";
    } else {
        finding.summary +=
            fmt::format("{} held {}, when {}.", wording::place_past_helpers(run, culprits[0].site->stack),
                        extent_of(culprits[0], failure), request_of(run, failure));
        finding.advice =
            "Nothing was piling up: the job needs more than the device has. Use a smaller batch or model.";
        if (culprits[0].site->stack.process != failure.stack.process)
            finding.advice = "Give each process its own GPU, or cap what each may take.";
        if (culprits[0].was_growing) finding.advice = leak_advice(culprits[0].site->resource);
    }

    finding.summary += fmt::format(" The job held {}", wording::bytes(ledger.total));
    if (capacity != 0) finding.summary += " of " + wording::bytes(capacity);
    if (ledger.in_other_processes != 0)
        finding.summary +=
            fmt::format(", {} of it in its other processes", wording::bytes(ledger.in_other_processes));
    if (unexplained != 0) {
        finding.summary +=
            fmt::format("; {} {} is unexplained (contexts, graphs, other processes)",
                        failure.requested != 0 ? "at least" : "up to", wording::bytes(unexplained));
    }
    finding.summary += ".";
    if (failure.reserved != 0) {
        finding.summary += fmt::format(" PyTorch had {} allocated and {} reserved.",
                                       wording::bytes(failure.allocated), wording::bytes(failure.reserved));
        if (failure.reserved - std::min(failure.reserved, failure.allocated) >
            std::max(failure.requested, failure.reserved / 10)) {
            finding.advice =
                "Its cache had enough, but in pieces: try PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True.";
        }
    }
    if (failure.is_capped && !could_never_fit) {
        finding.summary += " The driver refused nothing: PyTorch kept within the share that it was allowed.";
        if (culprits.empty() || !culprits[0].was_growing)
            finding.advice =
                "Raise the fraction in set_per_process_memory_fraction, or use a smaller batch or model.";
    }

    for (const Holder& holder : culprits) {
        Party culprit = site_party(run, *holder.site, "held " + extent_of(holder, failure), holder.bytes, 0);
        culprit.count = holder.count;
        finding.blame(std::move(culprit));
    }
    if (!culprits.empty()) add_larger_request(evidence, failure, culprits[0], finding);
    finding.add_victim(party(run, failure.tid, "failed in " + failure.call, failure.stack));
    return finding;
}

}  // namespace

Findings find_memory_exhaustion(const Evidence& evidence) {
    Findings findings;
    for (const Failure* failure : failures_of_kind(evidence.run, FailureKind::out_of_memory)) {
        add_or_merge(findings, has_recovered(evidence.run, *failure) ||
                                       has_done_without(evidence, *failure) || was_probing(evidence, *failure)
                                   ? describe_recovery(evidence.run, *failure)
                                   : explain(evidence, *failure));
    }
    return findings;
}

}  // namespace gputrace
