// CUDA does not survive a fork. The child's call fails, or PyTorch refuses to make it, and the cause is
// whatever initialized CUDA in the parent.
#include <fmt/format.h>

#include "analyzer/diagnoses/diagnoses.h"
#include "analyzer/model/wording.h"

namespace gputrace {
namespace {

// A process that finishes has probably gone on without the GPU, unless it passed the error to a parent that
// fails.
bool has_done_without(const Run& run, const Process& failing) {
    if (!failing.ending.is_clean() || !failing.parent) return failing.ending.is_clean();
    const Ending& parent_s = run[*failing.parent].ending;
    const Exception* fatal = exception_that_ended(run, *failing.parent);
    return fatal != nullptr
               ? !tells_of_a_cuda_error(*fatal)
               : !has_failed(parent_s) || parent_s.time - failing.ending.time > std::chrono::seconds(2);
}

Finding explain(const Run& run, const Process& child, const Process& failing, Party initializer,
                Party victim) {
    Finding finding{
        "cuda-after-fork",
        has_done_without(run, failing) ? Severity::warning : Severity::error,
        fmt::format(
            "{} cannot use CUDA in {}, because it was forked after process {} had initialized it in {}.",
            &child == &failing ? fmt::format("Process {}", child.pid) : "A worker",
            wording::place(victim.stack), initializer.pid, wording::place(initializer.stack)),
        "Start workers with the spawn method, keep them off the GPU, or fork before anything touches CUDA.",
        {},
        {}};
    finding.blame(std::move(initializer));
    finding.blame(forking_party(run, child));
    finding.add_victim(std::move(victim));
    return finding;
}

Finding explain_failure(const Run& run, const Failure& failure) {
    const Process& child = run[failure.stack.process];
    return explain(run, child, child,
                   {"initialized CUDA here",
                    fmt::format("thread {}", failure.origin_tid),
                    failure.origin_pid,
                    failure.origin_tid,
                    run[failure.origin_stack],
                    {},
                    {},
                    {}},
                   party(run, failure.tid, "failed in " + failure.call, failure.stack));
}

bool is_refusal(const Exception& exception) {
    return (exception.relayed ? exception.relayed->message : exception.message)
        .starts_with("Cannot re-initialize CUDA in forked subprocess");
}

// Nothing says which worker's exception a parent raises again.
const Process* last_forked(const Run& run, ProcessId parent, Time before) {
    const Process* last = nullptr;
    for (const Process& process : run.processes) {
        if (process.is_forked && !process.replaced_by && process.parent == parent &&
            process.started < before && (last == nullptr || process.started > last->started))
            last = &process;
    }
    return last;
}

std::optional<Finding> explain_refusal(const Run& run, const Exception& exception) {
    const Process& raiser = run[exception.stack.process];
    const Process* child =
        raiser.cuda_start ? last_forked(run, exception.stack.process, exception.time) : &raiser;
    const Process* ancestor = &raiser;
    for (size_t left = run.processes.size(); left > 0 && !ancestor->cuda_start; --left) {
        if (!ancestor->is_forked || !ancestor->parent) break;
        ancestor = &run[*ancestor->parent];
    }
    if (child == nullptr || !ancestor->cuda_start) return std::nullopt;
    const char* role = "was refused by PyTorch";
    Finding finding = explain(
        run, *child, raiser,
        party(run, ancestor->cuda_start->tid, "initialized CUDA here", ancestor->cuda_start->stack),
        exception.relayed ? relaying_party(run, exception, role) : raising_party(run, exception, role));
    if (exception.relayed) finding.add_victim(raising_party(run, exception, "passed that on here"));
    return finding;
}

}  // namespace

Findings find_cuda_after_fork(const Evidence& evidence) {
    const Run& run = evidence.run;
    Findings findings;
    for (const Failure* failure : failures_of_kind(run, FailureKind::after_fork))
        add_or_merge(findings, explain_failure(run, *failure));
    for (const Exception& exception : run.exceptions) {
        if (!is_refusal(exception)) continue;
        if (auto finding = explain_refusal(run, exception)) add_or_merge(findings, std::move(*finding));
    }
    return findings;
}

}  // namespace gputrace
