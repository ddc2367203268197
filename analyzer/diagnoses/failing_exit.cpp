// The program chose to exit with a failing status. It may have printed why, or nothing at all.
#include <fmt/format.h>

#include "analyzer/diagnoses/first_failure.h"
#include "analyzer/model/last_words.h"
#include "analyzer/model/scripts.h"
#include "analyzer/model/stack_kinds.h"
#include "analyzer/model/wording.h"

namespace gputrace {

Findings describe_failing_exit(const Evidence& evidence) {
    const Run& run = evidence.run;
    if (is_alarming(evidence.earlier)) return {};
    for (size_t i = run.processes.size(); i-- > 0;) {
        const Process& process = run.processes[i];
        const auto id = ProcessId(i);
        if (!process.python_exit || process.ending.code != run.ending().code || !is_run_by_script(run, id) ||
            !has_failed_the_job(run, id) || !has_own_frames(run[*process.python_exit]) ||
            exception_that_ended(run, id) != nullptr || !process.asked_to_stop.empty())
            continue;
        Finding finding{"exited",
                        Severity::note,
                        fmt::format("The program {} in {}.", wording::ending(process.ending),
                                    wording::place(run[*process.python_exit])),
                        "If its output does not say why, start at the condition that leads to that line.",
                        {},
                        {}};
        finding.blame(party(run, process.pid, "exited here", *process.python_exit));
        return {finding};
    }
    return {};
}

}  // namespace gputrace
