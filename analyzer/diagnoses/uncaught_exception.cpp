// A Python exception that nothing caught. It is an error if it ended the job, and a note if the job went on.
#include <fmt/format.h>

#include <algorithm>

#include "analyzer/diagnoses/diagnoses.h"
#include "analyzer/model/wording.h"

namespace gputrace {
namespace {

bool has_failed(const Ending& ending) { return ending.kind == Ending::Kind::exited && ending.code != 0; }

// An interactive session prints its exceptions in the same way, and goes on.
bool ended_its_process(const Run& run, const Exception& exception) {
    const Process& process = run[exception.stack.process];
    const bool is_last = std::ranges::none_of(run.exceptions, [&](const Exception& other) {
        return other.stack.process == exception.stack.process && other.tid == exception.tid &&
               other.time > exception.time;
    });
    return exception.tid == process.pid && is_last && has_failed(process.ending);
}

// A launcher fails because its children have. The first of them takes the others down.
const Exception* exception_that_ended_a_child(const Run& run) {
    constexpr std::chrono::seconds kTeardown{60};
    const Exception* first = nullptr;
    for (const Exception& exception : run.exceptions) {
        if (has_failed(run.ending()) && ended_its_process(run, exception) &&
            exception.type != "KeyboardInterrupt" && exception.time > run.ending().time - kTeardown &&
            (first == nullptr || exception.time < first->time))
            first = &exception;
    }
    return first;
}

}  // namespace

const Exception* exception_that_ended(const Run& run) {
    const auto found = std::ranges::find_if(run.exceptions, [&](const Exception& exception) {
        return exception.stack.process == run.root() && ended_its_process(run, exception);
    });
    return found != run.exceptions.end() ? &*found : nullptr;
}

Findings find_uncaught_exceptions(const Evidence& evidence) {
    const Run& run = evidence.run;
    // After a failure that has been explained, the exception is only how Python reported it.
    const bool is_explained = is_alarming(evidence.earlier);
    const Exception* fatal = exception_that_ended(run);
    // What ranks do to each other has diagnoses of its own, which come later.
    if (fatal == nullptr && run.ranks.collectives == nullptr) fatal = exception_that_ended_a_child(run);
    Findings findings;
    for (const Exception& exception : run.exceptions) {
        if (exception.type == "KeyboardInterrupt") continue;
        Party raiser = party(run, exception.tid, exception.relayed ? "passed it on here" : "raised it here",
                             exception.stack);
        Finding finding{"uncaught-exception",
                        &exception == fatal && !is_explained ? Severity::error : Severity::note,
                        fmt::format("{} ended with an uncaught {}", wording::capitalized(raiser.who),
                                    wording::exception(run, exception)),
                        "Fix the cause, or catch it and tell the threads that depend on this one.",
                        {},
                        {}};
        if (exception.relayed) finding.blame(relaying_party(run, exception, "raised it here"));
        finding.blame(std::move(raiser));
        add_or_merge(findings, std::move(finding));
    }
    return findings;
}

}  // namespace gputrace
