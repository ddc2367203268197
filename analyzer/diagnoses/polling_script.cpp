// A script starts a server in the background and polls until it is up, but the server has died. The commands
// that it polls with are progress to the monitor, so this needs no snapshot.
#include <fmt/format.h>

#include <algorithm>

#include "analyzer/diagnoses/hangs.h"
#include "analyzer/model/build_sightings.h"
#include "analyzer/model/scripts.h"
#include "analyzer/model/wording.h"

namespace gputrace {
namespace {

using namespace std::chrono_literals;

// A shell does not sleep while a program of its foreground runs. The first sleep can be the quicker to start.
bool was_in_background(const Run& run, ProcessId id) {
    return std::ranges::any_of(run.processes, [&](const Process& other) {
        return program_of(other) == "sleep" && other.started > run[id].started - 1s &&
               other.ending.time > run[id].started && ran_side_by_side(run, run[id], other);
    });
}

// Since this time: sleeps, and commands that have failed at once, as `curl` and `grep -q` do.
bool has_only_polled(const Run& run, ProcessId dead, Time since) {
    constexpr size_t kFewestRounds = 3;
    size_t sleeps = 0;
    Time latest{};
    for (size_t i = 0; i < run.processes.size(); ++i) {
        const Process& process = run.processes[i];
        const bool had_ended = process.ending.is_over() && process.ending.time < since;
        if (ProcessId(i) == dead || had_ended || process.replaced_by) continue;
        const bool is_a_question = process.started > since - 1s &&
                                   process.ending.time - process.started < 5s && !process.ending.is_clean() &&
                                   process.python_version == 0;
        if (!is_part_of_script(run, ProcessId(i)) && !is_a_question) return false;
        if (program_of(process) != "sleep" || process.started < since) continue;
        ++sleeps;
        latest = std::max(latest, process.started);
    }
    return sleeps >= kFewestRounds && latest - since > stall_threshold(run[dead]);
}

}  // namespace

Findings find_polling_script(const Evidence& evidence) {
    const Run& run = evidence.run;
    // A process that has been left out may have been the job's real work.
    if (run.ending().is_clean() || is_alarming(evidence.earlier) || run.has_lost(format::Loss::size_cap))
        return {};
    for (auto exception = run.exceptions.rbegin(); exception != run.exceptions.rend(); ++exception) {
        const ProcessId id = exception->stack.process;
        if (!is_program(run, id) || !ended_its_process(run, *exception) ||
            is_request_to_stop(run, *exception) || !was_in_background(run, id) ||
            !has_only_polled(run, id, run[id].ending.time))
            continue;
        const bool has_given_up = has_failed(run.ending()) && !was_told_to_stop(run.ending());
        Finding finding{
            "worker-died",
            has_given_up ? Severity::error : Severity::warning,
            fmt::format("The script has only polled for {}, since process {}, which it had started in "
                        "the background, died of {}",
                        wording::duration(run.ending().time - run[id].ending.time), run[id].pid,
                        wording::exception(run, *exception)),
            "Fix the cause of the exception. Have the loop check that the program lives, with `kill "
            "-0`, and give it a timeout.",
            {raising_party(run, *exception, "raised it here")},
            {}};
        return {finding};
    }
    return {};
}

}  // namespace gputrace
