// A device ran out of memory. The blame goes to what had piled up, and the call that failed is a victim.
#include <fmt/format.h>

#include <algorithm>

#include "analyzer/diagnoses/bygones.h"
#include "analyzer/diagnoses/device_ledger.h"
#include "analyzer/diagnoses/recovery.h"
#include "analyzer/model/growth.h"
#include "analyzer/model/model_phase.h"
#include "analyzer/model/stack_kinds.h"
#include "analyzer/model/wording.h"

namespace gputrace {
namespace {

// One pass through a model has a leak's shape too.
bool may_be_one_pass(const Holder& holder, const Failure& failure) {
    return holder.site->resource == Resource::tensor && holder.count <= 256U &&
           failure.time - holder.site->first < std::chrono::milliseconds(100);
}

std::string advice_on_growth(const Run& run, const Holder& holder, const Failure& failure) {
    const Stack& stack = run[holder.site->stack];
    if (!may_be_one_pass(holder, failure)) return leak_advice(holder.site->resource);
    if (std::ranges::count(stack.frames, "_init_group", &Frame::function) != 0)
        return "The optimizer's state does not fit beside the model and its gradients. Shard it, or use a "
               "smaller model or optimizer.";
    return std::string(
               "If that was one pass, evaluate under torch.no_grad(), or use a smaller batch. If several: ") +
           leak_advice(Resource::tensor);
}

std::string extent_of(const Holder& holder, const Failure& failure) {
    std::string text = holder.site->resource == Resource::tensor
                           ? wording::amount(Resource::tensor, holder.bytes)
                           : wording::bytes(holder.bytes);
    if (holder.count) text += " in " + wording::counted(*holder.count, "allocation");
    const std::optional<Site> late = late_part_of(*holder.site);
    const std::chrono::duration<double> span = failure.time - (late ? late->first : holder.site->first);
    if (holder.was_growing && !may_be_one_pass(holder, failure) && span.count() > 0) {
        text += fmt::format(", growing by {}/s",
                            wording::bytes(uint64_t(std::min(double(holder.bytes) / span.count(), 1e18))));
    }
    return text;
}

std::string request_of(const Run& run, const Failure& failure) {
    const std::string amount = failure.requested != 0 ? wording::bytes(failure.requested) : "memory";
    const bool is_nameless_backward =
        !has_own_frames(run[failure.stack]) && model_phase(run[failure.stack]) == ModelPhase::backward;
    return fmt::format(
        "{} asked for {}",
        is_nameless_backward ? "the backward pass" : wording::place_past_helpers(run, failure.stack), amount);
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
    if (failure.later_successes == 0 && next_sticky_error(run, failure) != nullptr)
        finding.add_sentence(
            "If that result was not checked, the later fault may be a use of the missing memory.");
    finding.add_victim(party(run, failure.tid, "failed in " + failure.call, failure.stack));
    return finding;
}

constexpr const char* kLargerAdvice =
    "Find what made that request larger, such as a long sample or a batch that grows, and bound it.";

// Nothing piled up, and what one line holds in each step had become larger.
void add_larger_step(const Holder& holder, Finding& finding) {
    const Site& site = *holder.site;
    const uint64_t count = holder.count.value_or(0);
    if (holder.was_growing || count == 0 || site.acquired_count / 4 < count || site.acquired < holder.bytes)
        return;
    const uint64_t usual = (site.acquired - holder.bytes) / (site.acquired_count - count);
    if (holder.bytes / count < usual * 3 / 2) return;
    finding.add_sentence(
        fmt::format("Those allocations were of {} each, and that line's others of {} on average.",
                    wording::bytes(holder.bytes / count), wording::bytes(usual)));
    finding.advice = kLargerAdvice;
}

// Nothing piled up, and the request itself is what had changed.
void add_larger_request(const Run& run, const Failure& failure, const Holder& largest, Finding& finding) {
    const Site* earlier = earlier_requests(run, failure);
    if (earlier == nullptr || largest.was_growing ||
        failure.requested < earlier->acquired / earlier->acquired_count * 3 / 2)
        return;
    finding.add_sentence(fmt::format("That line's earlier requests were for {} on average, and {} at most.",
                                     wording::bytes(earlier->acquired / earlier->acquired_count),
                                     wording::bytes(earlier->peak)));
    if (failure.requested < largest.bytes / 2) return;
    finding.advice = kLargerAdvice;
    Party requester =
        party(run, failure.tid, "asked for " + wording::bytes(failure.requested), failure.stack);
    finding.blame_first(std::move(requester));
}

Finding explain(const Evidence& evidence, const Failure& failure, const Ledger& ledger) {
    const Run& run = evidence.run;
    const uint64_t capacity = failure.device ? run[failure.device->card].capacity : 0;
    // Less than the request was free, so at least this much was in use without a call that was seen.
    const uint64_t unexplained =
        failure.is_capped ? 0 : capacity - std::min(capacity, ledger.total + failure.requested);
    const auto leaks_as_much = [&](const Holder& holder) {
        return holder.was_growing && holder.bytes >= unexplained / 2 && holder.count >= kVeryMany &&
               has_grown_amid_work(run, *holder.site);
    };
    // A handle, a module or a context does not need a quarter of the device.
    const bool is_others_fault = unexplained > ledger.total + (failure.requested != 0 ? 0 : capacity / 4) &&
                                 std::ranges::none_of(ledger.holders, leaks_as_much);
    const Site* handles = unexplained > ledger.total / 2 ? leaked_handles(evidence, failure) : nullptr;
    const bool could_never_fit = capacity != 0 && failure.requested > capacity;
    const std::vector<Holder> culprits = is_others_fault || could_never_fit || handles != nullptr
                                             ? std::vector<Holder>{}
                                             : to_blame(run, ledger, failure);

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
    } else if (handles != nullptr) {
        const std::string extent = wording::amount(handles->resource, handles->count_at_failure);
        finding.summary +=
            fmt::format("{} held {}, when {}.", wording::place_past_helpers(run, handles->stack), extent,
                        request_of(run, failure));
        finding.advice = leak_advice(handles->resource);
        finding.blame(
            site_party(run, *handles, "held " + extent, handles->live_at_failure, handles->count_at_failure));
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
        if (culprits[0].had_piled_up)
            finding.advice = std::string("That line had piled these up step by step, and then stopped. ") +
                             leak_advice(culprits[0].site->resource);
        if (culprits[0].was_growing) finding.advice = advice_on_growth(run, culprits[0], failure);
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
    if (!culprits.empty()) {
        add_larger_step(culprits[0], finding);
        add_larger_request(run, failure, culprits[0], finding);
    }
    finding.add_victim(party(run, failure.tid, "failed in " + failure.call, failure.stack));
    return finding;
}

}  // namespace

Findings find_memory_exhaustion(const Evidence& evidence) {
    Findings findings;
    for (const Failure* failure : failures_of_kind(evidence.run, FailureKind::out_of_memory)) {
        const Ledger ledger = ledger_at(evidence, *failure);
        if (has_got_over(evidence.run, *failure, ledger)) {
            add_or_merge(findings, describe_recovery(evidence.run, *failure));
            continue;
        }
        Finding finding = explain(evidence, *failure, ledger);
        if (was_caught_for_good(evidence.run, *failure, ledger)) finding.severity = Severity::note;
        if (has_turned_to_other_things(evidence.run, *failure, ledger)) {
            finding.severity = Severity::note;
            finding.add_sentence("The program went on without it.");
            finding.advice = "Nothing, if it is meant to do without.";
        }
        if (was_one_attempt(evidence.run, *failure, ledger)) {
            finding.severity = Severity::note;
            finding.add_sentence(evidence.run.ending().is_clean()
                                     ? "The job went on in another process, and succeeded."
                                     : "The job went on in another process.");
        }
        if (finding.severity == Severity::error && is_long_past(evidence.run, *failure, ledger))
            hold_back(finding);
        add_or_merge(findings, std::move(finding));
    }
    return findings;
}

}  // namespace gputrace
