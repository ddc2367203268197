// What a profiler does to itself is no fault of the job's. It matters only if it broke or stopped something.
#include <fmt/format.h>

#include <algorithm>

#include "analyzer/diagnoses/diagnoses.h"

namespace gputrace {
namespace {

// A pid is the profiler's only if it never went on to run the job.
bool is_profiler_s_pid(const Run& run, int32_t pid) {
    return std::ranges::any_of(run.profiling.processes, [&](ProcessId process) {
        return run[process].pid == pid && run.profiling.owns(run.last_image(process));
    });
}

void tell_as_profiler_s(const std::string& profiler, Finding& finding) {
    finding.summary +=
        fmt::format(" This is inside the profiler, {}, and not in the job's own code.", profiler);
    finding.advice = fmt::format(
        "Run the job without {0}, and compare the two runs with `gputrace diff`. If it is fine there, have "
        "{0} record less (a shorter run, fewer kinds of call) or try another version of it. If not, the job "
        "may have damaged its memory.",
        profiler);
}

}  // namespace

void attribute_to_profiler(const Run& run, Findings& findings) {
    if (!run.profiling.is_present()) return;
    const auto is_its = [&](const Party& party) {
        return is_profiler_s_pid(run, party.pid) || run.profiling.owns(party.stack);
    };
    const auto is_about_it = [&](const Finding& finding) {
        if (finding.culprits.empty()) return false;
        return finding.kind == "crash" ? is_its(finding.culprits[0])
                                       : std::ranges::all_of(finding.culprits, is_its);
    };
    std::erase_if(findings, [&](const Finding& finding) {
        return finding.severity == Severity::warning && is_about_it(finding) &&
               std::ranges::all_of(finding.victims, is_its);
    });
    for (Finding& finding : findings) {
        if (finding.severity != Severity::note && is_about_it(finding))
            tell_as_profiler_s(run.profiling.name, finding);
    }
}

}  // namespace gputrace
