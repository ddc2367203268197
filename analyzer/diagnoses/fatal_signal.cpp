// A signal that is no crash ends a process, and those who started it pass the failure on with no exception.
#include <fmt/format.h>

#include <algorithm>
#include <csignal>

#include "analyzer/diagnoses/first_failure.h"
#include "analyzer/model/endings.h"
#include "analyzer/model/last_words.h"
#include "analyzer/model/wording.h"

namespace gputrace {
namespace {

bool is_a_program_s_worker(const Run& run, const Process& process) {
    return was_started_as_worker(process) && !is_shell(run[run.last_image(*process.parent)]);
}

// Each of its ancestors waited for the one below, and then failed. Only a script has much left to do.
bool was_passed_on(const Run& run, ProcessId id) {
    for (size_t depth = 0; run[id].parent && depth < run.processes.size(); ++depth) {
        const ProcessId parent = run.last_image(*run[id].parent);
        if (!run[id].reaped || run[parent].ending.is_clean() || exception_that_ended(run, parent) != nullptr)
            return false;
        if (!is_shell(run[parent]) && run[parent].ending.time - *run[id].reaped > std::chrono::seconds(5))
            return false;
        id = parent;
    }
    return id == run.root();
}

bool is_fatal_kill(const Run& run, const LastWords& words) {
    const Process& process = run[words.process];
    const auto is_its = [&](const Crash& crash) { return crash.stack.process == words.process; };
    if (process.ending.kind != Ending::Kind::killed || was_told_to_stop(process.ending) ||
        was_killed_by_parent(words) || words.follows_a_kill ||
        std::ranges::any_of(run.faults.crashes, is_its))
        return false;
    // That is how `head` stops what feeds it.
    if (process.ending.code == SIGPIPE && !is_a_program_s_worker(run, process) &&
        signal_behind(run.ending()) != SIGPIPE)
        return false;
    return has_failed_the_job(run, words.process) && was_passed_on(run, words.process);
}

std::optional<Finding> explain_limit(const Process& process, const Party& dying) {
    const int signal = process.ending.kind == Ending::Kind::killed ? process.ending.code : 0;
    const bool is_time = signal == SIGXCPU || process.ending.by_processor_limit;
    if (!is_time && signal != SIGXFSZ) return std::nullopt;
    Finding finding{
        "limit-exhausted",
        Severity::error,
        fmt::format("Process {} {}: it {}.", process.pid, "was killed by " + wording::signal(signal),
                    is_time ? "has reached a limit on processor time (RLIMIT_CPU, or a scheduler's)"
                            : "wrote past the largest size of a file (RLIMIT_FSIZE)"),
        is_time ? "Raise the limit with `ulimit -t`, or ask the scheduler for more."
                : "Raise the limit with `ulimit -f`, or write smaller files.",
        {},
        {}};
    finding.blame(dying);
    return finding;
}

}  // namespace

std::vector<const LastWords*> fatal_kills(const Run& run) {
    std::vector<const LastWords*> kills;
    for (const LastWords& words : run.watch.last_words) {
        if (is_fatal_kill(run, words)) kills.push_back(&words);
    }
    std::ranges::sort(kills, {}, [&](const LastWords* words) { return run[words->process].ending.time; });
    return kills;
}

std::string tell_fatal_kill(const Run& run, const LastWords& words) {
    const Process& process = run[words.process];
    return fmt::format("Process {} ({}) {}, and the job then {}", process.pid, program_of(process),
                       wording::ending(process.ending), wording::ending(run.ending()));
}

const char* advice_on_kill(const Run& run, const LastWords& words) {
    if (words.killer_tid != 0) return "The job itself sent the signal: find out why.";
    if (run[words.process].ending.code == SIGPIPE)
        return "It wrote to a pipe or socket whose other end had been closed: find out why the reader left.";
    return "Find out who sent the signal. SIGKILL from outside the job is usually a memory limit's, or the "
           "scheduler's.";
}

Findings find_fatal_signal(const Evidence& evidence) {
    const Run& run = evidence.run;
    if (is_alarming(evidence.earlier)) return {};
    const Process& root = run[run.root()];
    if (std::optional<Finding> finding =
            explain_limit(root, party(run, root.pid, wording::ending(root.ending), {run.root()})))
        return {*finding};
    const std::vector<const LastWords*> kills = fatal_kills(run);
    if (kills.empty()) return {};
    const LastWords& words = *kills[0];
    const Process& dead = run[words.process];
    const std::optional<Finding> limit = explain_limit(dead, dying_party(run, words));
    if (limit && words.killer_tid == 0) return {*limit};
    // Several may have gone in a clean-up, and a reader may have left because it was failing. And a script's
    // program is the job, whose being killed is no fault.
    if (kills.size() > 1 || dead.ending.code == SIGPIPE || !is_a_program_s_worker(run, dead)) return {};
    Finding finding{"worker-died",
                    Severity::error,
                    tell_fatal_kill(run, words) + ".",
                    advice_on_kill(run, words),
                    {},
                    {}};
    finding.blame(dying_party(run, words));
    return {finding};
}

}  // namespace gputrace
