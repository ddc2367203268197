#include "analyzer/diagnoses/abandoned_lock.h"

#include <fmt/format.h>

#include <algorithm>

#include "analyzer/diagnoses/hangs.h"
#include "analyzer/model/build_sightings.h"
#include "analyzer/model/fork_server.h"
#include "analyzer/model/last_words.h"
#include "analyzer/model/pool_stacks.h"
#include "analyzer/model/stack_kinds.h"
#include "analyzer/model/wording.h"
#include "analyzer/symbols/source_code.h"

namespace gputrace {
namespace {

// The child of the fork that left the holder behind. It may have forked again since.
const Process& first_heir(const Run& run, const Hold& hold) {
    const Process* heir = &run[hold.process];
    while (heir->is_forked && heir->parent && heir->parent != hold.holder_process &&
           run[*heir->parent].is_forked) {
        heir = &run[*heir->parent];
    }
    return *heir;
}

bool is_only_a_decorator(const Stack& stack) {
    return has_own_frames(stack) && std::ranges::all_of(stack.frames, [](const Frame& frame) {
               return frame.is_in_library() ||
                      (frame.is_python &&
                       symbols::has_any_word(frame.function,
                                             {"wrapper", "_wrapper", "wrapped", "inner", "decorated"}));
           });
}

void describe_inherited(const Run& run, const Hold& hold, const std::string& waiting, Finding& finding) {
    finding.kind = "lock-inherited-across-fork";
    finding.summary = fmt::format(
        "{}, which thread {} of process {} held at the fork, in {}; the child got the lock but not the "
        "thread.",
        waiting, hold.tid, hold.pid, wording::place(run[hold.lock.stack]));
    finding.advice =
        "Start workers with the spawn method, or fork before that thread starts, or take the lock around the "
        "fork with pthread_atfork.";
    finding.blame(holding_party(run, hold, "held the lock at fork"));
    finding.blame(forking_party(run, first_heir(run, hold)));
    // A decorator that takes the lock says nothing of the function that it wraps.
    const Stack& taking = run[hold.lock.stack];
    const auto holder = run.thread_with(hold.holder_process.value_or(hold.process), hold.tid, hold.since);
    if (holder && run[*holder].creator && is_only_a_decorator(taking))
        finding.blame(creating_party(run, *holder, "started that thread here"));
}

// A Manager has a thread for each client, which ends when that client does.
void blame_dead_client(const Run& run, const Hold& hold, Finding& finding) {
    using namespace std::chrono_literals;
    if (!hold.holder || !run[*hold.holder].ended || !is_in_manager(run[hold.lock.stack], "serve_client"))
        return;
    const auto distance = [&](const LastWords& words) {
        return std::chrono::abs(run[words.process].ending.time - *run[*hold.holder].ended);
    };
    finding.advice =
        "A Manager keeps the lock of a client that has gone. Find out why that client ended, and take the "
        "lock in a `with`.";
    const auto client = std::ranges::min_element(run.watch.last_words, {}, distance);
    if (client == run.watch.last_words.end() || distance(*client) > 1s) return;
    const Process& dead = run[client->process];
    finding.add_sentence(
        fmt::format("That is a Manager's thread for one client, and process {} {} just then.", dead.pid,
                    wording::ending(dead.ending)));
    finding.blame(dying_party(run, *client));
}

void describe_abandoned(const Run& run, const Hold& hold, const std::string& waiting, Finding& finding) {
    const bool thread_ended = hold.state == HolderState::exited;
    std::string fate = thread_ended ? "exited" : wording::ending(run[hold.process].ending);
    for (const Exception& exception : run.exceptions) {
        if (run.is_of_holder(exception, hold)) fate = "died of " + exception.type;
    }
    finding.kind = "lock-holder-exited";
    finding.summary = fmt::format("{}, which {} took in {} and still held when it {}.", waiting,
                                  wording::holder(run, hold), wording::place(run[hold.lock.stack]), fate);
    finding.advice =
        thread_ended
            ? "Release the lock on every path out of that code, with std::lock_guard, `with` or `finally`."
        : hold.lock.kind == LockKind::mutex
            ? "Find out why that process ended. A robust mutex would survive the death of its holder."
            : "Find out why that process ended. Ask a worker to stop, rather than kill it, while it may be "
              "using a shared lock or queue.";
    blame_dead_client(run, hold, finding);
    finding.blame(
        holding_party(run, hold, fmt::format("took {} here, and {}", wording::lock(run, hold.lock), fate)));
}

// It waits with a timeout, again and again, for a lock of a process that died more than a stall before this
// try.
const Hold* tried_in_vain(const Evidence& evidence, ThreadId waiter) {
    const Run& run = evidence.run;
    const std::optional<Wait>& wait = run[waiter].wait;
    if (!wait || wait->kind != WaitKind::lock || !wait->is_timed || !wait->was_seen_busy ||
        !wait->lock.id.is_shared() || wait->lock.has(format::kRobust) || run.ending().is_clean())
        return nullptr;
    for (const Hold* hold : evidence.waits.holds_against(waiter)) {
        const Ending& ending = run[hold->process].ending;
        if (hold->state == HolderState::running && hold->process != run[waiter].process && ending.is_over() &&
            !was_told_to_stop(ending) && !hold->lock.has(format::kUnconfirmed) &&
            wait->since - ending.time > stall_threshold(run[run[waiter].process]))
            return hold;
    }
    return nullptr;
}

// Daemon threads are left in their waits when a program finishes, and so are workers that have nothing to do.
// A worker's main thread gets out only by a handler, as a DataLoader's does when it is given up on.
bool has_finished(const Run& run, ThreadId waiter, const Hold& hold) {
    const Process& process = run[run[waiter].process];
    if (!process.parent || !was_started_as_worker(process) || process.main_thread != waiter)
        return process.ending.is_clean();
    const bool is_idle = is_in_queue_get(run[stack_now(run[waiter])]) &&
                         employer_of(run, run[hold.process]) != run[waiter].process;
    return run.ending().is_clean() && (process.ending.is_clean() || is_idle);
}

// One that times out may have a way to go on without the lock.
Severity severity_of(const Run& run, const std::vector<ThreadId>& waiters, const Hold& hold) {
    if (std::ranges::all_of(waiters, [&](ThreadId id) { return has_finished(run, id, hold); }))
        return Severity::note;
    const auto times_out = [&](ThreadId id) {
        return run[id].wait->kind == WaitKind::lock && run[id].wait->is_timed;
    };
    return std::ranges::all_of(waiters, times_out) ? Severity::warning : Severity::error;
}

}  // namespace

void describe_lost_holder(const Run& run, const Hold& hold, const std::string& waiting, Finding& finding) {
    if (hold.state == HolderState::left_behind_by_fork)
        return describe_inherited(run, hold, waiting, finding);
    describe_abandoned(run, hold, waiting, finding);
}

Findings find_abandoned_locks(const Evidence& evidence) {
    const Run& run = evidence.run;
    std::map<const Hold*, std::vector<ThreadId>> waiters_by_hold;
    for (size_t i = 0; i < run.threads.size(); ++i) {
        const Hold* hold = evidence.waits.dead_end(ThreadId(i));
        if (hold == nullptr) hold = tried_in_vain(evidence, ThreadId(i));
        if (hold != nullptr && !evidence.waits.is_deadlocked(ThreadId(i)))
            waiters_by_hold[hold].push_back(ThreadId(i));
    }

    Findings findings;
    for (auto& [hold, waiters] : waiters_by_hold) {
        // A process that was killed inside a deadlock has left its locks, but that is not the cause.
        if (hold->state == HolderState::running && hold->holder &&
            evidence.waits.is_deadlocked(*hold->holder))
            continue;
        // Those on a condition variable may be idle, and matter only if nobody else is stuck.
        const auto is_idle = [&](ThreadId waiter) { return run[waiter].wait->kind == WaitKind::condition; };
        if (!std::ranges::all_of(waiters, is_idle)) std::erase_if(waiters, is_idle);

        Finding finding;
        finding.severity = severity_of(run, waiters, *hold);
        const std::string waiting =
            wording::capitalized(fmt::format("{} waits for {}", wording::thread(run, waiters[0]),
                                             wording::lock(run, run[waiters[0]].wait->lock)));
        describe_lost_holder(run, *hold, waiting, finding);
        for (const ThreadId waiter : waiters) finding.add_victim(waiting_party(run, waiter));
        for (const ThreadId victim : evidence.waits.stuck_behind(waiters))
            finding.add_victim(waiting_party(run, victim));
        add_or_merge(findings, std::move(finding));
    }
    return findings;
}

}  // namespace gputrace
