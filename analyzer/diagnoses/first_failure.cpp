// One process of a job fails, and the others echo it: its peers lose their connections, and its launcher
// raises an exception of its own. This runs after the diagnoses of ranks that wait, and finds the first.
#include "analyzer/diagnoses/first_failure.h"

#include <algorithm>
#include <set>

#include "analyzer/model/last_words.h"

namespace gputrace {
namespace {

using namespace std::chrono_literals;

constexpr Time kTeardown = 60s;

// Not a launcher, which first has to stop the others.
bool has_parent_worked_on(const Run& run, ProcessId id) {
    const Process& child = run[id];
    // No hook sees `system` wait for its command.
    if (!child.parent || (!child.reaped && (was_started_as_worker(child) || !child.ending.is_over())))
        return false;
    const Time reaped = child.reaped.value_or(child.ending.time);
    const ProcessId parent = run.last_image(*child.parent);
    const Exception* own = exception_that_ended(run, parent);
    // A parent may look at a worker's exit code only when its own work is done.
    if (own == nullptr && was_started_as_worker(child)) return false;
    const auto outlived_it = [&](const Process& other) {
        return other.parent == child.parent && program_of(other) == program_of(child) &&
               other.ending.time > reaped + 5s;
    };
    return (own != nullptr ? own->time : run[parent].ending.time) - reaped > 10s && !is_shell(run[parent]) &&
           (own == nullptr || !tells_of_a_failed_child(*own)) &&
           std::ranges::none_of(run.processes, outlived_it);
}

bool was_most_of_the_job(const Run& run, const Process& process) {
    return process.ending.time - process.started > run.ending().time / 2;
}

// It only tells that the worker's parent had gone.
bool is_orphan_s(const Run& run, const Exception& exception) {
    const Process& worker = run[exception.stack.process];
    if (!worker.parent || !was_started_as_worker(worker) || is_shell(run[*worker.parent])) return false;
    const Ending& parent = run[run.last_image(*worker.parent)].ending;
    constexpr std::string_view kBrokenLinks[] = {"BrokenPipeError", "ConnectionResetError", "EOFError"};
    // Only an exit has an exact time.
    const Time leeway = parent.kind == Ending::Kind::exited ? 0s : 1s;
    return std::ranges::count(kBrokenLinks, exception.type) != 0 && !worker.reaped &&
           parent.kind != Ending::Kind::running && parent.time < exception.time + leeway;
}

// Of the exceptions that ended a process as the job failed, earliest first.
std::vector<const Exception*> fatal_exceptions(const Run& run) {
    const Ending& ending = run.ending();
    const std::vector<ProcessId> peers = peers_in(run);
    // A script that ends with `wait` or `| tee` succeeds whatever its programs did.
    const bool may_be_hidden = ending.is_clean() && is_shell(run[run.root()]);
    std::vector<const Exception*> fatal;
    for (const Exception& exception : run.exceptions) {
        const ProcessId process = exception.stack.process;
        const bool is_vital = process == run.root() || std::ranges::count(peers, process) != 0;
        const bool may_be_dismissal = exception.was_caught || exception.type == "BrokenPipeError";
        const bool counts =
            has_failed(ending) || (is_vital && !ending.is_clean()) ||
            (may_be_hidden && !may_be_dismissal && (is_vital || was_most_of_the_job(run, run[process])));
        if (counts && !is_orphan_s(run, exception) && !was_told_to_stop(ending) &&
            exception.time > ending.time - kTeardown && ended_its_process(run, exception) &&
            !is_request_to_stop(run, exception) && !was_tolerated(run, process))
            fatal.push_back(&exception);
    }
    std::ranges::stable_sort(fatal, {}, &Exception::time);
    return fatal;
}

std::optional<Finding> explain(const Evidence& evidence, const std::vector<const Exception*>& fatal) {
    const Run& run = evidence.run;
    const auto of_launcher =
        std::ranges::find_if(fatal, [](const Exception* one) { return tells_of_a_failed_child(*one); });
    const auto of_peer =
        std::ranges::find_if(fatal, [](const Exception* one) { return tells_of_a_lost_rank(*one); });
    for (const Exception* exception : fatal) {
        if (tells_of_a_failed_child(*exception) || tells_of_a_lost_rank(*exception)) continue;
        return explain_killed_worker(run, *exception).value_or(promote(evidence, *exception));
    }
    if (std::optional<Finding> departure = explain_departed_rank(run, fatal)) return departure;
    // A scheduler's signal does not end all ranks at one instant.
    const auto was_stopped = [&](ProcessId peer) {
        return run[peer].ending.is_over() && was_told_to_stop(run[peer].ending);
    };
    if (of_launcher == fatal.end() && !(*of_peer)->relayed && std::ranges::any_of(peers_in(run), was_stopped))
        return std::nullopt;
    return promote(evidence, of_peer != fatal.end() ? **of_peer : **of_launcher);
}

}  // namespace

Finding promote(const Evidence& evidence, const Exception& exception) {
    Finding finding = explain_uncaught(evidence.run, exception, Severity::error);
    for (size_t i = 0; i < evidence.earlier.size(); ++i) {
        const Finding& note = evidence.earlier[i];
        if (note.kind != finding.kind || note.culprits.empty() ||
            note.culprits[0].stack.signature() != finding.culprits[0].stack.signature())
            continue;
        finding.culprits = note.culprits;
        finding.retells = {i};
    }
    return finding;
}

bool was_tolerated(const Run& run, ProcessId id) {
    if (has_parent_worked_on(run, id)) return true;
    if (const auto shell = run[id].parent;
        shell && is_shell(run[*shell]) && has_parent_worked_on(run, *shell))
        return true;
    std::set<ProcessId> ancestors;
    for (auto at = run[id].parent; at && ancestors.insert(run.last_image(*at)).second;) at = run[*at].parent;
    for (size_t i = 0; i < run.processes.size(); ++i) {
        const Process& later = run.processes[i];
        if (later.started <= run[id].ending.time || later.replaced_by) continue;
        if (ancestors.contains(ProcessId(i))) return true;  // by an exec
        if (later.parent && ancestors.contains(run.last_image(*later.parent)) &&
            (!is_shell(run[*later.parent]) || program_of(later).starts_with("python") ||
             later.ending.time - later.started > 1s))
            return true;
    }
    return false;
}

bool has_failed_the_job(const Run& run, ProcessId process) {
    const Ending& ending = run.ending();
    return has_failed(ending) && !was_told_to_stop(ending) &&
           run[process].ending.time > ending.time - kTeardown && !was_tolerated(run, process);
}

Findings find_first_failure(const Evidence& evidence) {
    const Run& run = evidence.run;
    const Exception* own = exception_that_ended(run, run.root());
    if (is_alarming(evidence.earlier) || (own != nullptr && is_request_to_stop(run, *own))) return {};
    const std::vector<const Exception*> fatal = fatal_exceptions(run);
    std::optional<Finding> finding = fatal.empty() ? std::nullopt : explain(evidence, fatal);
    if (!finding) return {};
    if (run.ending().is_clean()) finding->severity = Severity::warning;
    return {*finding};
}

}  // namespace gputrace
