// A Python exception that nothing caught. It is an error if it ended the job, and a note if the job went on.
#include <fmt/format.h>

#include <algorithm>

#include "analyzer/diagnoses/diagnoses.h"
#include "analyzer/model/stack_kinds.h"
#include "analyzer/model/wording.h"

namespace gputrace {
namespace {

// The job outlived a child's crash for a while, and nothing says whether it then failed for want of that
// child.
bool may_be_apart(const Run& run, const Finding& earlier, const Exception& fatal) {
    if (earlier.kind != "crash" || earlier.culprits.empty() || !earlier.culprits[0].process) return false;
    const Process& child = run[*earlier.culprits[0].process];
    return child.ending.is_over() && fatal.time - child.ending.time > std::chrono::seconds(2) &&
           !tells_of_a_loss(fatal, child) && !run[fatal.stack].frames.empty() &&
           !run[fatal.stack].frames[0].is_in_library();
}

}  // namespace

Finding explain_uncaught(const Run& run, const Exception& exception, Severity severity) {
    Party raiser = raising_party(run, exception, exception.relayed ? "passed it on here" : "raised it here");
    Finding finding{
        "uncaught-exception",
        severity,
        fmt::format("{} {} {}", wording::capitalized(raiser.who),
                    exception.was_caught ? "exited with status 1 after catching" : "ended with an uncaught",
                    wording::exception(run, exception)),
        exception.was_caught || exception.tid == run[exception.stack.process].pid
            ? "Fix the cause."
            : "Fix the cause, or catch it and tell the threads that depend on this one.",
        {},
        {}};
    if (has_function(run[exception.stack], {"_check_not_importing_main"}))
        finding.advice =
            "Each new worker imports the main module. Put the program's work under `if __name__ == "
            "\"__main__\":`.";
    if (is_request_to_stop(run, exception)) finding.advice = "Nothing, if the job was meant to stop then.";
    if (exception.relayed) finding.blame(relaying_party(run, exception, "raised it here"));
    finding.blame(std::move(raiser));
    if (const auto& cause = exception.cause;
        cause && !cause->is_only_context && has_own_frames(run[cause->stack]))
        finding.blame(party(run, exception.tid, "had met " + cause->type + " here", cause->stack));
    return finding;
}

Findings find_uncaught_exceptions(const Evidence& evidence) {
    const Run& run = evidence.run;
    // After a failure that has been explained, the exception is only how Python reported it.
    const Exception* fatal = exception_that_ended(run, run.root());
    const bool is_explained = std::ranges::any_of(evidence.earlier, [&](const Finding& finding) {
        return finding.severity != Severity::note &&
               (fatal == nullptr || !may_be_apart(run, finding, *fatal));
    });
    Findings findings;
    for (const Exception& exception : run.exceptions) {
        // torchrun's says nothing that its rank's finding does not.
        if (exception.type == "KeyboardInterrupt" ||
            (&exception == fatal && exception.type == "ChildFailedError"))
            continue;
        // Echoes, and the exceptions of other processes, are for find_first_failure.
        const bool is_cause = &exception == fatal && !is_explained && !is_request_to_stop(run, exception) &&
                              !tells_of_a_failed_child(exception) && !tells_of_a_lost_rank(exception) &&
                              !echoes_a_worker(run, exception);
        add_or_merge(findings, explain_uncaught(run, exception, is_cause ? Severity::error : Severity::note));
    }
    return findings;
}

}  // namespace gputrace
