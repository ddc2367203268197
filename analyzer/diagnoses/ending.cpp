// How the job ended, when it or the program of its script did not exit. Being killed is no finding, so that
// is a note.
#include <fmt/format.h>

#include <algorithm>

#include "analyzer/diagnoses/first_failure.h"
#include "analyzer/diagnoses/hangs.h"
#include "analyzer/model/build_sightings.h"
#include "analyzer/model/notebook.h"
#include "analyzer/model/pool_stacks.h"
#include "analyzer/model/remote_tasks.h"
#include "analyzer/model/scripts.h"
#include "analyzer/model/stack_kinds.h"
#include "analyzer/model/wording.h"

namespace gputrace {
namespace {

// Waits that have a holder, oldest first. Those on conditions and signals are idle threads.
std::vector<ThreadId> lock_waiters(const Evidence& evidence) {
    const Run& run = evidence.run;
    std::vector<ThreadId> waiters;
    for (size_t i = 0; i < run.threads.size(); ++i) {
        const Thread& thread = run.threads[i];
        if (!thread.wait || thread.wait->kind != WaitKind::lock || !thread.wait->was_seen_busy ||
            thread.wait->lock.kind == LockKind::gil)
            continue;
        // Idle workers queue for the lock under which one of them waits for a task.
        if (wording::python_primitive(run[thread.wait->lock.stack]) == "multiprocessing.Queue.get") continue;
        const Ending& ending = run[thread.process].ending;
        if (ending.is_over() && run[thread.process].parent) continue;
        if (!may_be_signal(thread.wait->lock.kind) || !evidence.waits.holds_against(ThreadId(i)).empty()) {
            waiters.push_back(ThreadId(i));
        }
    }
    std::ranges::stable_sort(waiters, {}, [&](ThreadId id) { return run[id].wait->since; });
    return waiters;
}

void show_oldest_lock_wait(const Evidence& evidence, Finding& finding) {
    const Run& run = evidence.run;
    const std::vector<ThreadId> waiters = lock_waiters(evidence);
    if (waiters.empty()) return;
    const Wait& oldest = *run[waiters[0]].wait;
    const std::vector<const Hold*> holds = evidence.waits.holds_against(waiters[0]);
    finding.summary +=
        fmt::format(" The oldest wait for a lock is for {}, ", wording::lock(run, oldest.lock));
    finding.summary += holds.empty() ? "whose holder is unknown."
                                     : fmt::format("which {} holds.", wording::holder(run, *holds[0]));
    for (const Hold* hold : holds) {
        std::string role = fmt::format("took {} here", wording::lock_in_mode(run, hold->lock));
        if (hold->holder && run[*hold->holder].wait)
            role += ", and now " + wording::wait(run, run[*hold->holder]);
        finding.blame(holding_party(run, *hold, role));
    }
    for (const ThreadId waiter : waiters) {
        if (run[waiter].wait->lock.id == oldest.lock.id) finding.add_victim(waiting_party(run, waiter));
    }
}

void show_device_waits(const Run& run, Finding& finding) {
    for (size_t i = 0; i < run.threads.size(); ++i) {
        const Thread& thread = run.threads[i];
        if (!thread.wait || thread.wait->kind != WaitKind::device ||
            run[thread.process].ending.kind == Ending::Kind::exited)
            continue;
        if (finding.victims.empty()) {
            finding.summary += fmt::format(" {} {}.", wording::capitalized(wording::thread(run, ThreadId(i))),
                                           wording::wait(run, thread));
        }
        finding.add_victim(waiting_party(run, ThreadId(i)));
    }
}

// Those at the far ends of the main line first, and those of its script last.
void show_main_line(const Evidence& evidence, Finding& finding) {
    const Run& run = evidence.run;
    const MainLine& line = evidence.line;
    std::vector<ThreadId> threads = line.threads();
    std::stable_partition(threads.begin(), threads.end(), [&](ThreadId id) { return !line.is_link(id); });
    std::stable_partition(threads.begin(), threads.end(),
                          [&](ThreadId id) { return !is_part_of_script(run, run[id].process); });
    if (threads.empty()) return;
    // Snapshots of a job that is at work are far apart.
    const Time age = run.ending().time - *run.watch.seen;
    const std::string told = tell_wait(run, threads[0]);
    finding.summary += !run.stall && !is_seen_stuck(run[threads[0]]) && age > stall_threshold(run[run.root()])
                           ? fmt::format(" As last seen, {} earlier: {}.", wording::duration(age), told)
                           : fmt::format(" {}.", wording::capitalized(told));
    for (const ThreadId id : threads) {
        finding.add_victim(waiting_party(run, id));
        for (const AsyncTask& task : run[id].sighting->tasks) {
            if (has_own_frames(task.stack)) finding.add_victim(task_party(run, id, task));
        }
    }
    for (size_t i = 0; i < run.threads.size(); ++i) {
        if (!run.threads[i].sighting || std::ranges::count(threads, ThreadId(i)) != 0) continue;
        const Stack& stack = run[stack_now(run.threads[i])];
        const bool works_beside_it = run.threads[i].process == run[threads[0]].process &&
                                     is_busy(run.threads[i]) && has_own_frames(stack);
        if (works_beside_it || runs_a_remote_task(stack) ||
            (is_in_any_pool_s_task(stack) && has_own_frames(stack)) ||
            (run.stall && (may_act(run, ThreadId(i)) || is_in_native_task(stack) ||
                           awaits(run, ThreadId(i), Awaited::pipe_room))))
            finding.add_victim(waiting_party(run, ThreadId(i)));
    }
}

// Looks come at doubling intervals, so after a much longer one it has gone on to other things.
void show_glimpses(const Run& run, Finding& finding) {
    for (const Glimpse& glimpse : run.watch.glimpses) {
        const Process& process = run[glimpse.stack.process];
        const Time age = run.ending().time - glimpse.seen;
        const Time quiet = glimpse.seen - glimpse.since;
        if (age > 2 * quiet || process.ending.kind == Ending::Kind::exited) continue;
        if (finding.victims.empty()) {
            const std::string when =
                age < std::chrono::seconds(1) ? "" : ", " + wording::duration(age) + " earlier";
            finding.add_sentence(fmt::format(
                "As last seen{}, process {} was at work in {}, and that thread had written nothing for {}.",
                when, process.pid, wording::place(run[glimpse.stack]), wording::duration(quiet)));
            finding.advice = "If that should not take so long, look for a loop there that cannot end.";
        }
        finding.add_victim(party(run, process.pid, "was at work here", glimpse.stack));
    }
}

void show_interruption(const Run& run, Finding& finding) {
    for (const Exception& exception : run.exceptions) {
        if (exception.type != "KeyboardInterrupt" || exception.stack.process != run.root()) continue;
        finding.summary += fmt::format(" Ctrl-C interrupted it in {}.", wording::place(run[exception.stack]));
        return;
    }
}

const Thread* sighted_main_thread(const Run& run) {
    const std::optional<ThreadId> main = run[stuck_kernel(run).value_or(run.root())].main_thread;
    return main && run[*main].sighting ? &run[*main] : nullptr;
}

// Beside another thread that works or prints, that is no stall. Nor is a wait that keeps its library ticking.
bool has_main_thread_stood_still(const Run& run) {
    const Thread* main = sighted_main_thread(run);
    return main != nullptr &&
           (is_seen_stuck(*main) || (!is_busy(*main) && awaits_a_remote_task(run[main->sighting->stack])));
}

// It counts its tries, or asks another process again and again. Such a job is looked at ever less often.
bool has_main_thread_only_stirred(const Run& run) {
    constexpr int kLongestGap = 20;
    const Thread* main = sighted_main_thread(run);
    return main != nullptr && !is_busy(*main) && main->sighting->activity == Activity::computing &&
           (run.ending().time - *run.watch.seen) / kLongestGap < stall_threshold(run[run.root()]);
}

std::string advice_for(const Run& run) {
    switch (run.watch.monitor) {
        case Watch::Monitor::cannot_hide:
            return "The job is PID 1 or adopts orphans, so a monitor could not be hidden from it, and waits "
                   "for pipes, files and futexes were not seen. Start it with `gputrace run -- COMMAND`.";
        case Watch::Monitor::absent:
            return "No monitor ran, so waits for pipes, files and futexes were not seen. If it was stuck, "
                   "start it with `gputrace run -- COMMAND`; `gputrace events --last 20` shows the last "
                   "recorded calls.";
        case Watch::Monitor::died:
            return "The monitor ended early, so later waits for pipes, files and futexes were not seen. "
                   "`gputrace events --last 20` shows the last recorded calls.";
        case Watch::Monitor::present: break;
    }
    if (run.stall || has_main_thread_stood_still(run)) {
        return "If it should not be waiting there, look at whoever was to end that wait. `gputrace events "
               "--last 20` shows the last recorded calls.";
    }
    if (has_main_thread_only_stirred(run)) {
        return "Its main thread did next to nothing, but kept counting or writing, which passes for work. If "
               "it seemed stuck, start from these stacks.";
    }
    return "If it seemed stuck, it had not been for GPUTRACE_STALL seconds. `gputrace events --last 20` "
           "shows the last recorded calls.";
}

}  // namespace

Findings describe_unfinished_job(const Evidence& evidence) {
    const Run& run = evidence.run;
    const Ending& ending = run.ending();
    const std::vector<const LastWords*> kills = fatal_kills(run);
    const bool has_finished = ending.kind == Ending::Kind::exited || ending.kind == Ending::Kind::replaced;
    if ((has_finished && !run.stall && kills.empty()) || is_alarming(evidence.earlier)) return {};
    Finding finding{
        ending.kind == Ending::Kind::running ? "still-running" : "killed",
        Severity::note,
        fmt::format("The job {}, with no deadlock among its locks and joins.", wording::ending(ending)),
        advice_for(run),
        {},
        {}};
    if (run.stall) {
        finding.summary =
            fmt::format("The job {} after {} without progress, for which no cause can be proved.",
                        wording::ending(ending), wording::duration(run.stall->seen - run.stall->since));
    } else if (!kills.empty()) {
        finding.summary = tell_fatal_kill(run, *kills[0]) + ", with no deadlock among its locks and joins.";
        finding.advice = advice_on_kill(run, *kills[0]);
    }
    show_interruption(run, finding);
    if (run.stall || ending.kind == Ending::Kind::running || has_main_thread_stood_still(run) ||
        has_main_thread_only_stirred(run))
        show_main_line(evidence, finding);
    if (finding.victims.empty()) show_device_waits(run, finding);
    if (finding.victims.empty()) show_glimpses(run, finding);
    if (finding.victims.empty() && !kills.empty()) finding.add_victim(dying_party(run, *kills[0]));
    show_oldest_lock_wait(evidence, finding);
    return {finding};
}

}  // namespace gputrace
