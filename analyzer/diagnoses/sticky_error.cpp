// A kernel faulted. Kernels run later than they are launched, so the call that returns the error is a
// victim, and the suspects are the launches before it.
#include <fmt/format.h>

#include <algorithm>

#include "analyzer/diagnoses/diagnoses.h"
#include "analyzer/model/wording.h"

namespace gputrace {
namespace {

// Latest first.
std::vector<const Launch*> launches_before(const Run& run, const Failure& failure) {
    std::vector<const Launch*> launches;
    for (const Launch& launch : run.launches) {
        const bool is_elsewhere = launch.device && failure.device && launch.device != failure.device;
        if (launch.stack.process == failure.stack.process && launch.time <= failure.time && !is_elsewhere)
            launches.push_back(&launch);
    }
    std::ranges::stable_sort(launches, std::greater(), &Launch::time);
    return launches;
}

bool is_hardware_fault(int code) { return code == 214 || code == 220; }

}  // namespace

Findings find_sticky_errors(const Evidence& evidence) {
    const Run& run = evidence.run;
    Findings findings;
    for (const Failure* failure : failures_of_kind(run, FailureKind::sticky_error)) {
        Finding finding{"cuda-error",
                        Severity::error,
                        fmt::format("{} had {}, first returned by {} in {}",
                                    wording::capitalized(wording::device(run, failure->device)),
                                    wording::cuda_error(failure->result), failure->call,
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
            for (const Launch* launch : launches_before(run, *failure)) {
                finding.blame(party(run, launch->tid,
                                    fmt::format("called {} {} before", launch->call,
                                                wording::duration(failure->time - launch->time)),
                                    launch->stack));
            }
        }
        finding.summary += finding.culprits.empty() ? "."
                                                    : fmt::format("; the last launch before it was in {}.",
                                                                  wording::place(finding.culprits[0].stack));
        finding.add_victim(party(run, failure->tid, "got the error from " + failure->call, failure->stack));
        add_or_merge(findings, std::move(finding));
    }
    return findings;
}

}  // namespace gputrace
