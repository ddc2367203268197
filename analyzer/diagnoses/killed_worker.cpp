// A worker is killed or exits, and the job ends with the exception by which it finds that out.
#include <fmt/format.h>

#include <algorithm>
#include <csignal>

#include "analyzer/diagnoses/first_failure.h"
#include "analyzer/model/fork_server.h"
#include "analyzer/model/last_words.h"
#include "analyzer/model/remote_tasks.h"
#include "analyzer/model/wording.h"
#include "analyzer/symbols/source_code.h"

namespace gputrace {
namespace {

using namespace std::chrono_literals;

// A job that is failing ends its other workers itself, and a scheduler or a terminal signals them all.
bool may_have_ended_with_the_job(const Run& run, const LastWords& words) {
    const int signal = signal_behind(run[words.process].ending);
    return signal == SIGTERM || signal == SIGINT || was_killed_by_parent(words);
}

bool was_replaced_before(const Run& run, const Process& worker, Time time) {
    return std::ranges::any_of(run.processes, [&](const Process& other) {
        return other.parent == worker.parent && other.started > worker.ending.time && other.started < time &&
               other.started > worker.reaped.value_or(Time::max()) && was_started_as_worker(other);
    });
}

// Of its own accord, and no other has been started since, unless the exception says that one died. A rank
// that leaves has a diagnosis of its own.
bool has_given_up(const Run& run, ProcessId id, const Exception& exception,
                  const std::vector<ProcessId>& peers) {
    const Process& worker = run[id];
    const Ending& ending = worker.ending;
    return ending.kind == Ending::Kind::exited && was_started_as_worker(worker) &&
           ending.time < exception.time && std::ranges::count(peers, id) == 0 &&
           (worker.dismissal.signal == 0 || worker.dismissal.time > ending.time) &&
           (says_a_worker_died(exception) || !was_replaced_before(run, worker, exception.time));
}

// Workers exit every day, so an EOFError of any other origin is not enough.
bool is_about_workers(const Run& run, const Exception& exception, const Process& worker) {
    return has_the_pid_of(exception, worker) || exception.type.ends_with("BrokenProcessPool") ||
           exception.type.ends_with("TerminatedWorkerError") || says_a_worker_died(exception) ||
           comes_from_a_link_to_workers(run[exception.stack]);
}

// A DataLoader fetches each batch's descriptors from its worker, whose socket goes when that exits.
bool has_lost_its_sharer(const Run& run, const Exception& exception) {
    return run[exception.stack].has("get_connection", "/multiprocessing/resource_sharer.py");
}

bool is_recent(const Process& worker, const Exception& exception) {
    return worker.ending.time > exception.time - 30s;
}

// As after an epoch, or a long evaluation. A number alone may be an index or a size.
bool may_be_noticed_late(const Run& run, const Process& worker, const Exception& exception) {
    if (has_the_pid_of(exception, worker))
        return symbols::has_any_word(exception.message,
                                     {"pid", "PID", "process", "Process", "worker", "Worker"});
    return worker.ending.kind == Ending::Kind::killed && was_started_as_worker(worker) &&
           is_about_workers(run, exception, worker) && !was_replaced_before(run, worker, exception.time);
}

bool could_have_caused(const Run& run, const LastWords& words, const Exception& exception,
                       const std::vector<ProcessId>& peers) {
    const Process& worker = run[words.process];
    const Ending& ending = worker.ending;
    if (was_dismissed(run, words) || may_have_ended_with_the_job(run, words)) return false;
    if (exception_that_ended(run, words.process) != nullptr) return false;
    if (exception.stack.process != run.root() && employer_of(run, worker) != exception.stack.process)
        return false;
    const bool is_ray_s = tells_of_a_dead_remote_worker(exception.type) && has_failed(ending) &&
                          ending.time < exception.time && is_command_of_a_ray_worker(worker.command);
    const bool has_left = is_ray_s || (has_given_up(run, words.process, exception, peers) &&
                                       is_about_workers(run, exception, worker));
    // Its end can be noticed after the broken link is.
    return (ending.kind == Ending::Kind::killed || has_left) &&
           (is_recent(worker, exception) || may_be_noticed_late(run, worker, exception)) &&
           ending.time < exception.time + 10s &&
           (tells_of_a_loss(exception, worker) || has_lost_its_sharer(run, exception));
}

}  // namespace

std::optional<Finding> explain_killed_worker(const Run& run, const Exception& exception) {
    const auto precedence = [&](const LastWords& words) {
        const Process& worker = run[words.process];
        return std::tuple(!is_recent(worker, exception) && !has_the_pid_of(exception, worker),
                          worker.ending.kind != Ending::Kind::killed, worker.ending.time);
    };
    const std::vector<ProcessId> peers = peers_in(run);
    const auto first_of = [&](const std::vector<LastWords>& ends) {
        const LastWords* first = nullptr;
        for (const LastWords& words : ends) {
            if (could_have_caused(run, words, exception, peers) &&
                (first == nullptr || precedence(words) < precedence(*first)))
                first = &words;
        }
        return first;
    };
    const LastWords* first = first_of(run.watch.last_words);
    // An exception that a worker has passed on has its own cause.
    if (first == nullptr && !exception.relayed) first = first_of(run.watch.exits_in_tasks);
    if (first == nullptr) return std::nullopt;
    const std::string fate = wording::ending(run[first->process].ending);
    Finding finding{
        "worker-died",
        Severity::error,
        fmt::format("Process {} {}, and the job then ended with an uncaught {} in {}.",
                    run[first->process].pid, fate, exception.type, wording::place(run[exception.stack])),
        run[first->process].ending.kind == Ending::Kind::killed
            ? advice_on_kill(run, *first)
            : "Find out why it exited. In a worker, raise an exception instead: that reaches the parent.",
        {},
        {}};
    finding.blame(dying_party(run, *first));
    finding.add_victim(raising_party(run, exception, "raised " + exception.type + " here"));
    return finding;
}

Findings find_killed_worker(const Evidence& evidence) {
    const Exception* fatal = exception_that_ended(evidence.run, evidence.run.root());
    if (fatal == nullptr || is_alarming(evidence.earlier)) return {};
    const std::optional<Finding> finding = explain_killed_worker(evidence.run, *fatal);
    return finding ? Findings{*finding} : Findings{};
}

}  // namespace gputrace
