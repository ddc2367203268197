// A thread that the job waits for spins or polls, or waits for the GPU, and nothing else is going on.
#include <fmt/format.h>

#include <algorithm>

#include "analyzer/diagnoses/hangs.h"
#include "analyzer/diagnoses/locks_of_loop.h"
#include "analyzer/diagnoses/threads_lost_in_fork.h"
#include "analyzer/model/fork_server.h"
#include "analyzer/model/launches.h"
#include "analyzer/model/loop_condition.h"
#include "analyzer/model/pool_stacks.h"
#include "analyzer/model/stack_kinds.h"
#include "analyzer/model/wording.h"

namespace gputrace {
namespace {

constexpr const char* kKernelAdvice =
    "A kernel is looping or very long, or waits for another device. CUDA_LAUNCH_BLOCKING=1 "
    "makes the launch of that kernel the call that hangs.";

std::string how_long(const Run& run, ThreadId id) {
    const Thread& thread = run[id];
    const Time since = thread.wait->kind == WaitKind::device ? thread.wait->since : thread.sighting->since;
    return wording::duration(std::max(*run.watch.seen, run.stall ? run.stall->seen : Time{}) - since);
}

std::string idle_workers(const Run& run, ThreadId culprit) {
    size_t count = 0;
    for (const Process& process : run.processes) {
        const Thread* main =
            process.main_thread && process.main_thread != culprit ? &run[*process.main_thread] : nullptr;
        if (main != nullptr && main->sighting && employer_of(run, process) == run[culprit].process &&
            process.command.find("resource_tracker") == std::string::npos &&
            (main->sighting->awaited == Awaited::pipe_data ||
             wording::python_primitive(run[stack_now(*main)]) == "multiprocessing.Queue.get"))
            ++count;
    }
    return count == 0 ? ""
                      : fmt::format(" Its {} {} idle, not deadlocked.", wording::counted(count, "worker"),
                                    count == 1 ? "is" : "are");
}

std::string utilization(const Run& run, const std::string& host) {
    std::vector<std::string> cards;
    for (const GpuUsage& gpu : run.watch.gpus) {
        if (gpu.host == host && gpu.utilization >= 0)
            cards.push_back(fmt::format("GPU {} at {}%", gpu.index, gpu.utilization));
    }
    return cards.empty() ? "" : fmt::format(" NVML shows {}.", wording::listed(cards));
}

void blame_launches(const Run& run, ProcessId process, std::optional<int> device, Finding& finding) {
    const std::vector<const Launch*> launches = launches_before(run, process, device, Time::max());
    for (const Launch* launch : one_for_each_place(run, launches)) {
        const char* role = launch == launches[0] ? "made the last launch here"
                                                 : "made a launch here that may not have ended";
        finding.blame(party(run, launch->tid, role, launch->stack));
    }
}

Finding explain_device_wait(const Run& run, ThreadId id) {
    const Thread& thread = run[id];
    Finding finding{"device-wait",
                    Severity::warning,
                    fmt::format("{} has {} in {}{} for {}, in {}: the GPU has not finished its work.{}",
                                wording::capitalized(wording::thread(run, id)),
                                thread.sighting->activity == Activity::spinning ? "been spinning" : "waited",
                                thread.wait->call,
                                thread.wait->device ? fmt::format(" on device {}", *thread.wait->device) : "",
                                how_long(run, id), wording::place(run[stack_now(thread)]),
                                utilization(run, run[thread.process].host)),
                    kKernelAdvice,
                    {},
                    {}};
    finding.blame(waiting_party(run, id));
    blame_launches(run, thread.process, thread.wait->device, finding);
    return finding;
}

Finding explain_loop(const Evidence& evidence, ThreadId id) {
    const Run& run = evidence.run;
    const Sighting& seen = *run[id].sighting;
    const bool spins = seen.activity == Activity::spinning;
    std::string on = seen.loop.empty() ? "" : fmt::format(", on `{}`", seen.loop);
    if (!seen.retries.empty()) on += ", retrying " + wording::listed(seen.retries);
    Finding finding{spins ? "spin" : "poll",
                    Severity::warning,
                    fmt::format("{} has been {} for {} in {}{}, with nothing changing, and no other thread "
                                "of the job is at work.",
                                wording::capitalized(wording::thread(run, id)),
                                spins ? "spinning in a busy loop" : "polling", how_long(run, id),
                                wording::place(run[seen.stack]), on),
                    "Find who was to make that condition true: a thread that returned early or died, or an "
                    "earlier run that left a lock file behind. Give the loop a timeout.",
                    {},
                    {}};
    finding.may_be_idleness = !polls_the_device(seen);
    finding.blame(party(run, id, spins ? "spins here" : "polls here", seen.stack));
    if (seen.awaits_a_stale_file) {
        finding.add_sentence(fmt::format(
            "It waits for the lock file {}, which no process that can be seen has open.", seen.object));
        finding.advice =
            "A run that is killed leaves a SoftFileLock's file behind. Delete it, unless another user or "
            "container is using it.";
    }
    if (polls_the_device(seen)) {
        finding.add_sentence("The GPU has not finished its work.");
        finding.advice = kKernelAdvice;
        blame_launches(run, run[id].process, std::nullopt, finding);
    }
    for (const Exception& exception : run.exceptions) {
        if (exception.stack.process != run[id].process || exception.time > *run.watch.seen) continue;
        finding.blame(raising_party(run, exception, "died here of " + exception.type));
    }
    return finding;
}

// Nothing says which thread or task the loop asks about, but it is one that the looper has started. Those of
// several lines are only shown.
void blame_unfinished(const Evidence& evidence, ThreadId looper, Finding& finding) {
    const Run& run = evidence.run;
    const std::string& loop = run[looper].sighting->loop;
    if (!awaits_threads(loop) && !awaits_futures(loop)) return;
    std::vector<ThreadId> unfinished = evidence.line.crews().of(run[looper].process);
    std::erase_if(unfinished, [&](ThreadId id) {
        const Stack& stack = run[stack_now(run[id])];
        return run[id].creator != looper || !evidence.line.waits_for_good(id) || !has_own_frames(stack) ||
               is_in_executor_task(stack) != awaits_futures(loop);
    });
    const bool are_alike = std::ranges::all_of(unfinished, [&](ThreadId id) {
        return have_one_call_site(run[stack_now(run[id])], run[stack_now(run[unfinished[0]])]);
    });
    for (const ThreadId id : unfinished) {
        const Party thread =
            party(run, id, "has not finished, and " + wording::wait(run, run[id]), stack_now(run[id]));
        are_alike ? void(finding.blame(thread)) : finding.add_victim(thread);
    }
}

// When the latest died, of those that had by the snapshot.
std::optional<Time> loss_of_a_thread(const Run& run, ProcessId process) {
    std::optional<Time> latest;
    for (const Exception& exception : run.exceptions) {
        if (exception.stack.process == process && exception.time <= run.watch.seen && exception.time > latest)
            latest = exception.time;
    }
    return latest;
}

// `while (running) sleep(1)` is how a service waits for its handler. Not once a thread has died beside it.
bool may_await_its_handler(const Run& run, const Thread& thread) {
    const Sighting& seen = *thread.sighting;
    const Frame* site = run[seen.stack].call_site();
    const bool has_no_lines = site != nullptr && site->line == 0;
    const std::optional<Time> loss = loss_of_a_thread(run, thread.process);
    return run[thread.process].handles_a_stop_signal && seen.retries.empty() &&
           (tests_a_stop_flag(seen.loop) || has_no_lines) && (!loss || seen.began_long_after(*loss));
}

// Only the source would tell. Not once a thread has died beside it.
bool may_await_a_deadline(const Run& run, const Thread& thread) {
    return thread.sighting->lacks_source && thread.sighting->retries.empty() &&
           !loss_of_a_thread(run, thread.process);
}

// What a loop reports on can be a remote job, or nothing but the time until Ctrl-C. It is taken to be one of
// the process's threads only if that shows: one has ended without setting a plain flag; or one has died, and
// the loop tests flags or another thread is left waiting; or it waits for an item beside others.
bool may_report_on_the_outside(const Evidence& evidence, ThreadId id) {
    const Run& run = evidence.run;
    const Thread& thread = run[id];
    const Sighting& seen = *thread.sighting;
    const auto is_aloud = [&](ThreadId one) { return run[one].sighting->waits_aloud; };
    if (!seen.retries.empty() || (!is_aloud(id) && std::ranges::none_of(evidence.line.behind(id), is_aloud)))
        return false;
    if (awaits_an_item(seen.loop) && !run[thread.process].handles_a_stop_signal &&
        std::ranges::count(run.threads, thread.process, &Thread::process) > 1)
        return false;
    const auto has_ended = [&](const Thread& other) {
        return other.process == thread.process && other.ended;
    };
    const auto is_left_waiting = [&](ThreadId other) { return !evidence.line.signals_to(other).empty(); };
    if (loss_of_a_thread(run, thread.process))
        return !tests_only_flags(seen.loop) &&
               (!awaits_a_queue(seen.loop) || run[thread.process].handles_a_stop_signal) &&
               std::ranges::none_of(evidence.line.crews().of(thread.process), is_left_waiting);
    return !awaits_a_plain_flag(seen.loop) || run[thread.process].handles_a_stop_signal ||
           std::ranges::none_of(run.threads, has_ended);
}

// As `tail -f` does. Not once something of the job's has died, whose log it may be.
bool may_follow_the_outside(const Run& run, const Thread& thread) {
    const auto came_first = [&](const LastWords& words) {
        return run[words.process].ending.time <= run.watch.seen;
    };
    return thread.sighting->loop_follows_a_file && std::ranges::none_of(run.watch.last_words, came_first) &&
           !loss_of_a_thread(run, thread.process);
}

// As in a version that is too new. The variables that would show its progress are not seen.
bool is_in_unread_python(const Stack& stack) {
    return has_function(stack, {"_PyEval_EvalFrameDefault"}) &&
           std::ranges::none_of(stack.frames, &Frame::is_python);
}

// A loop of waits with a timeout is one long wait, and whether that is in vain is for others to say.
bool is_fruitless(const Evidence& evidence, ThreadId id) {
    const MainLine& line = evidence.line;
    const Thread& thread = evidence.run[id];
    const Sighting& seen = *thread.sighting;
    if (is_in_unread_python(evidence.run[seen.stack])) return false;
    if (seen.activity == Activity::spinning) return true;
    const bool is_refused = !evidence.waits.holds_against(id).empty() || !seen.retries.empty();
    return seen.activity == Activity::polling && !seen.loop_is_bare && !polls_children(seen) &&
           !may_follow_the_outside(evidence.run, thread) && !may_await_its_handler(evidence.run, thread) &&
           !may_report_on_the_outside(evidence, id) && !may_await_a_deadline(evidence.run, thread) &&
           (seen.awaited == Awaited::time || (is_refused && line.is_standstill(id)));
}

}  // namespace

Findings find_fruitless_loop(const Evidence& evidence) {
    const Run& run = evidence.run;
    if (has_nothing_to_suspect(evidence)) return {};
    const MainLine& line = evidence.line;
    // From the far end, since one who polls for a stuck thread is its victim.
    std::vector<ThreadId> suspects(line.threads().rbegin(), line.threads().rend());
    for (size_t i = 0; run.stall && i < run.threads.size(); ++i) {
        const Thread& thread = run.threads[i];
        if (thread.sighting && thread.wait &&
            (thread.wait->kind == WaitKind::device || thread.sighting->activity == Activity::spinning) &&
            !line.threads().empty() && line.waits_without_holder(suspects[0]) &&
            has_own_frames(run[thread.sighting->stack]))
            suspects.push_back(ThreadId(i));
    }
    for (const ThreadId id : suspects) {
        const Thread& thread = run[id];
        if (!thread.wait || !is_seen_stuck(thread)) continue;
        const bool is_on_device = thread.wait->kind == WaitKind::device;
        const auto is_alone = [&] {
            return can_never_get_its_lock(evidence, id) ||
                   (run.stall ? !line.has_helper(id) : line.is_standstill(id));
        };
        if (is_on_device ? line.is_link(id) : !is_fruitless(evidence, id) || !is_alone()) continue;
        Finding finding = is_on_device ? explain_device_wait(run, id) : explain_loop(evidence, id);
        finding.summary += idle_workers(run, id);
        if (!is_on_device) {
            add_locks_of_loop(evidence, id, finding);
            add_threads_left_behind(evidence, id, finding);
            blame_unfinished(evidence, id, finding);
        }
        for (const ThreadId waiter : line.behind(id))
            add_victim_unless_blamed(waiting_party(run, waiter), finding);
        return {finding};
    }
    return {};
}

}  // namespace gputrace
