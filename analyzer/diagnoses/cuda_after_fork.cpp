// CUDA does not survive a fork. The child's call fails, and the cause is whatever initialized it in the
// parent.
#include <fmt/format.h>

#include "analyzer/diagnoses/diagnoses.h"
#include "analyzer/model/wording.h"

namespace gputrace {

Findings find_cuda_after_fork(const Evidence& evidence) {
    const Run& run = evidence.run;
    Findings findings;
    for (const Failure* failure : failures_of_kind(run, FailureKind::after_fork)) {
        const Process& child = run[failure->stack.process];
        // A child that finishes has probably gone on without the GPU.
        Finding finding{
            "cuda-after-fork",
            child.ending.is_clean() ? Severity::warning : Severity::error,
            fmt::format("Process {} cannot use CUDA, because it was forked after process {} had initialized "
                        "it in {}.",
                        child.pid, failure->origin_pid, wording::place(run[failure->origin_stack])),
            "Start workers with the spawn method, or fork before anything touches CUDA.",
            {},
            {}};
        finding.blame({"initialized CUDA here",
                       fmt::format("thread {}", failure->origin_tid),
                       failure->origin_pid,
                       failure->origin_tid,
                       run[failure->origin_stack],
                       {},
                       {},
                       {}});
        finding.blame(forking_party(run, child));
        finding.add_victim(party(run, failure->tid, "failed in " + failure->call, failure->stack));
        add_or_merge(findings, std::move(finding));
    }
    return findings;
}

}  // namespace gputrace
