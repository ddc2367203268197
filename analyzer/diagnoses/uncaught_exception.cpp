// A Python exception that nothing caught. It is an error if it ended the job, and a note if the job went on.
#include <fmt/format.h>

#include <algorithm>

#include "analyzer/diagnoses/diagnoses.h"
#include "analyzer/model/wording.h"

namespace gputrace {
namespace {

// An interactive session prints its exceptions in the same way, and goes on.
bool ended_the_job(const Run& run, const Exception& exception) {
    const ProcessId root = run.root();
    const bool is_last = std::ranges::none_of(run.exceptions, [&](const Exception& other) {
        return other.stack.process == root && other.tid == exception.tid && other.time > exception.time;
    });
    return exception.stack.process == root && exception.tid == run[root].pid && is_last &&
           run.ending().kind == Ending::Kind::exited && run.ending().code != 0;
}

}  // namespace

Findings find_uncaught_exceptions(const Evidence& evidence) {
    const Run& run = evidence.run;
    // After a failure that has been explained, the exception is only how Python reported it.
    const bool is_explained = is_alarming(evidence.earlier);
    Findings findings;
    for (const Exception& exception : run.exceptions) {
        if (exception.type == "KeyboardInterrupt") continue;
        Party raiser = party(run, exception.tid, "raised it here", exception.stack);
        const std::string message = exception.message.substr(0, exception.message.find('\n'));
        Finding finding{
            "uncaught-exception",
            ended_the_job(run, exception) && !is_explained ? Severity::error : Severity::note,
            fmt::format("{} ended with an uncaught {} in {}{}", wording::capitalized(raiser.who),
                        exception.type, wording::place(raiser.stack), message.empty() ? "." : ": " + message),
            "Fix the cause, or catch it and tell the threads that depend on this one.",
            {},
            {}};
        finding.blame(std::move(raiser));
        add_or_merge(findings, std::move(finding));
    }
    return findings;
}

}  // namespace gputrace
