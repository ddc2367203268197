// A kernel faulted. Kernels run later than they are launched, so the call that returns the error is a
// victim, and the suspects are the launches before it.
#include <fmt/format.h>

#include <algorithm>

#include "analyzer/diagnoses/bygones.h"
#include "analyzer/diagnoses/recovery.h"
#include "analyzer/model/cuda_errors.h"
#include "analyzer/model/launches.h"
#include "analyzer/model/wording.h"

namespace gputrace {
namespace {

constexpr int kAssertion = 710;

// PyTorch's operations whose kernels assert that the indices, labels or probabilities they are given are in
// range.
constexpr std::string_view kCheckingOperations[] = {"binary_cross_entropy",
                                                    "embedding",
                                                    "gather",
                                                    "index_Tensor",
                                                    "index_add",
                                                    "index_copy",
                                                    "index_fill",
                                                    "index_put",
                                                    "index_select",
                                                    "masked_scatter",
                                                    "multi_margin_loss",
                                                    "multinomial",
                                                    "nll_loss",
                                                    "nll_loss2d",
                                                    "one_hot",
                                                    "scatter",
                                                    "take",
                                                    "assert_async"};

// The outermost in the stack. Each has a frame such as at::_ops::_index_put_impl_::call.
std::string_view checking_operation(const Stack& stack) {
    constexpr std::string_view kNamespace = "at::_ops::";
    for (auto frame = stack.frames.rbegin(); frame != stack.frames.rend(); ++frame) {
        std::string_view name = frame->function;
        if (!name.starts_with(kNamespace)) continue;
        name.remove_prefix(kNamespace.size());
        if (name.starts_with('_')) name.remove_prefix(1);
        // The forward pass has checked the same indices, and any logit is in range.
        if (name.find("backward") != name.npos || name.find("with_logits") != name.npos) return {};
        for (const std::string_view operation : kCheckingOperations) {
            if (name.starts_with(operation) && name.find_first_of("_:", operation.size()) == operation.size())
                return operation == "index_Tensor" ? "indexing" : operation;
        }
    }
    return {};
}

bool is_hardware_fault(int code) { return code == 214 || code == 220; }

bool has_blocking_launches(const Process& process) {
    const auto setting = process.environment.find("CUDA_LAUNCH_BLOCKING");
    return setting != process.environment.end() && setting->second == "1";
}

void blame_launches(const Run& run, const Failure& failure, Finding& finding) {
    const auto ordinal = failure.device ? std::optional(failure.device->ordinal) : std::nullopt;
    std::vector<const Launch*> launches = launches_before(run, failure.stack.process, ordinal, failure.time);
    if (launches.empty()) return;
    const auto checked_by = [&](const Launch* launch) {
        return failure.result == kAssertion ? checking_operation(run[launch->stack]) : "";
    };
    const auto checks = [&](const Launch* launch) { return !checked_by(launch).empty(); };
    if (has_blocking_launches(run[failure.stack.process]) && launches[0]->time == failure.time) {
        launches.resize(1);
        finding.summary += "; launches were blocking, so that is the kernel";
        finding.advice = "Check that kernel's arguments, or run it under compute-sanitizer.";
    } else if (const auto others = std::stable_partition(launches.begin(), launches.end(), checks);
               checks(launches[0])) {
        // In the order in which they ran, since the first assertion ends them all.
        std::reverse(launches.begin(), others);
        finding.summary +=
            fmt::format("; the first launch that may have failed a check of its input is {} in {}",
                        checked_by(launches[0]), wording::place(run[launches[0]->stack]));
        finding.advice =
            "Look for an index, label or probability out of range; the job's stderr has the assertion. " +
            finding.advice;
    } else {
        finding.summary += "; the last launch before it was in " + wording::place(run[launches[0]->stack]);
    }
    for (const Launch* launch : one_for_each_place(run, launches)) {
        finding.blame(
            party(run, launch->tid,
                  fmt::format("called {}{}{} {} before", launch->call, checks(launch) ? " for " : "",
                              checked_by(launch), wording::duration(failure.time - launch->time)),
                  launch->stack));
    }
}

}  // namespace

Findings find_sticky_errors(const Evidence& evidence) {
    const Run& run = evidence.run;
    Findings findings;
    for (const Failure* failure : failures_of_kind(run, FailureKind::sticky_error)) {
        Finding finding{"cuda-error",
                        Severity::error,
                        fmt::format("{} had {}, first returned by {} in {}",
                                    wording::capitalized(wording::device(run, failure->device)),
                                    cuda_errors::describe(failure->result), failure->call,
                                    wording::place(run[failure->stack])),
                        "Run again with CUDA_LAUNCH_BLOCKING=1 or under compute-sanitizer, to see which of "
                        "these launches it was.",
                        {},
                        {}};
        if (is_hardware_fault(failure->result)) {
            finding.advice =
                "That is a fault of the hardware. Check dmesg for Xid messages, and move the job to another "
                "GPU.";
        } else {
            blame_launches(run, *failure, finding);
            if (finding.culprits.empty())
                finding.advice =
                    "No launch that could have caused it is on record. Run again under compute-sanitizer.";
        }
        finding.summary += ".";
        finding.add_victim(party(run, failure->tid, "got the error from " + failure->call, failure->stack));
        if (was_reset_for_good(run, *failure)) {
            finding.severity = Severity::warning;
            finding.add_sentence("The program reset the device, and went on.");
            hold_back(finding);
        }
        add_or_merge(findings, std::move(finding));
    }
    return findings;
}

}  // namespace gputrace
