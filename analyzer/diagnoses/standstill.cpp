// Every thread waits for another, with no timeout and nothing to come from outside; or one has been stopped.
#include <fmt/format.h>

#include <algorithm>
#include <functional>

#include "analyzer/diagnoses/hangs.h"
#include "analyzer/diagnoses/never_signalled.h"
#include "analyzer/model/last_words.h"
#include "analyzer/model/meant_signals.h"
#include "analyzer/model/places.h"
#include "analyzer/model/pool_stacks.h"
#include "analyzer/model/stack_kinds.h"
#include "analyzer/model/stop_signals.h"
#include "analyzer/model/wording.h"

namespace gputrace {
namespace {

bool waits_for_the_job(const Run& run, const MainLine& line, ThreadId id) {
    const Sighting& seen = *run[id].sighting;
    return seen.activity == Activity::blocked && seen.is_lasting && !seen.is_timed &&
           (line.is_link(id) || line.waits_without_holder(id) || line.is_held_up_by_a_manager(id));
}

bool awaits_a_task(const Stack& stack) { return awaits_future(stack) || awaits_pool(stack); }

// dask's scheduler, for one, has its futures' callbacks put into a queue. So a task that runs the same code
// waits there too.
bool is_task_at_a_like_queue(const Stack& stack, const Stack& waiter) {
    const auto caller_of_get = [](const Stack& of) {
        const auto get = std::ranges::find_if(
            of.frames, [](const Frame& frame) { return frame.file.ends_with("/queue.py"); });
        return is_in_queue_get(of) && of.frames.end() - get > 1 ? std::pair(get[1].file, get[1].line)
                                                                : std::pair(std::string(), 0);
    };
    return is_in_executor_task(stack) && caller_of_get(stack).second != 0 &&
           caller_of_get(stack) == caller_of_get(waiter);
}

// Nothing records who is to complete a future, so the line does not reach the tasks that wait for one in
// turn.
std::vector<ThreadId> tasks_awaiting_futures(const Run& run, const MainLine& line, ThreadId waiter) {
    const Stack& first = run[stack_now(run[waiter])];
    std::vector<ThreadId> tasks = line.crews().of(run[waiter].process);
    std::erase_if(tasks, [&](ThreadId id) {
        const Stack& stack = run[stack_now(run[id])];
        const bool waits_alike =
            (awaits_a_task(first) && (awaits_a_task(stack) || is_in_native_task(stack))) ||
            is_task_at_a_like_queue(stack, first);
        return id == waiter || !line.waits_without_holder(id) || !waits_alike || !has_own_frames(stack);
    });
    return tasks;
}

bool waits_at_cpp_semaphore(const Stack& stack) { return has_function(stack, {"std::counting_semaphore<"}); }

// Nor who is in a team, or has a C++ semaphore. A member that has finished waits in none of the program's
// code.
std::vector<ThreadId> rest_of_team(const Run& run, const MainLine& line, ThreadId waiter) {
    const bool is_at_semaphore = waits_at_cpp_semaphore(run[stack_now(run[waiter])]);
    if (!is_at_semaphore && !waits_in_openmp(run[stack_now(run[waiter])])) return {};
    std::vector<ThreadId> team = line.crews().of(run[waiter].process);
    std::erase_if(team, [&](ThreadId id) {
        const Stack& stack = run[stack_now(run[id])];
        return id == waiter || !run[id].wait || !has_own_frames(stack) ||
               !(is_at_semaphore ? waits_at_cpp_semaphore(stack)
                                 : std::ranges::any_of(stack.frames, is_in_openmp));
    });
    return team;
}

bool awaits_a_copy(const Run& run, const MainLine& line, ThreadId id) {
    return run[run[id].process].is_forked && awaits_what_a_fork_copies(run, id) &&
           line.crews().of(run[id].process).size() == 1 && line.signals_to(id).empty();
}

// With no source, nothing says that its loop has no deadline.
bool polls_unseen(const Run& run, const Thread& thread) {
    if (!thread.sighting || thread.sighting->activity != Activity::polling ||
        thread.sighting->awaited != Awaited::time)
        return false;
    // A lambda that is inlined there has the name of the library's function.
    const std::vector<Frame>& frames = run[thread.sighting->stack].frames;
    const auto own = std::ranges::find_if(frames, [](const Frame& frame) {
        return frame.is_python || !Frame{"", "", 0, frame.module}.is_in_library();
    });
    return own != frames.end() && !own->is_python && own->line == 0;
}

// For its first signal, from a thread that it has started.
bool may_await_a_poller(const Run& run, const MainLine& line, ThreadId waiter) {
    return line.signals_to(waiter).empty() &&
           std::ranges::none_of(run[stack_now(run[waiter])].frames, &Frame::is_python) &&
           std::ranges::any_of(run.threads, [&](const Thread& thread) {
               return thread.creator == waiter && polls_unseen(run, thread);
           });
}

// A client's request may bring work, or set an event. But one of these waits for the others to do their part.
bool await_only_each_other(const Run& run, const MainLine& line, const std::vector<ThreadId>& waiters) {
    const auto primitive = [&](ThreadId id) { return wording::python_primitive(run[stack_now(run[id])]); };
    const auto has_its_signallers_here = [&](ThreadId id) {
        const std::vector<const Signal*> signals = line.signals_to(id);
        return !signals.empty() && !primitive(id).ends_with("Event.wait") &&
               std::ranges::all_of(signals, [&](const Signal* signal) {
                   return std::ranges::count(line.threads(), signal->thread) != 0;
               });
    };
    return std::ranges::all_of(waiters, has_its_signallers_here) &&
           std::ranges::any_of(waiters, [&](ThreadId id) {
               return primitive(id).ends_with("Queue.join") || primitive(id).ends_with("Queue.put") ||
                      primitive(id).ends_with("Barrier.wait") || run[id].wait->kind == WaitKind::barrier;
           });
}

// A main thread that waits for something that nobody has ever given is how a service waits to be stopped. So
// is any other thread, if there is a handler or a client to end its wait.
bool may_be_a_service_s_wait(const Run& run, const MainLine& line, ThreadId id) {
    const bool has_handler = line.may_await_stop_signal(id);
    const std::vector<ThreadId> chain = line.behind(id);
    const ThreadId owner = !chain.empty() && awaits(run, chain[0], Awaited::tasks) ? chain[0] : id;
    // Its parent's wait for it is no service's, as with a multiprocessing.Queue, unless a handler there can
    // end it.
    const auto has_a_handler = [&](ThreadId other) {
        return may_be_woken_by_a_handler(run[run[other].process]);
    };
    const bool is_worker_at_manager = calls_a_manager(run[stack_now(run[id])]) &&
                                      was_started_as_worker(run[run[id].process]) &&
                                      std::ranges::none_of(chain, has_a_handler);
    const bool is_main = run[run[id].process].main_thread == owner && !is_worker_at_manager;
    if ((!is_main && !has_handler && !run[id].sighting->is_open_to_others) || !line.signals_to(id).empty())
        return false;
    const Stack& stack = run[stack_now(run[id])];
    const std::string primitive = wording::python_primitive(stack);
    const bool is_for_others = run[id].wait->kind == WaitKind::barrier ||
                               primitive.ends_with("Barrier.wait") || primitive.ends_with("Queue.put") ||
                               has_function(stack, {"join", "result"}) || awaits_pool(stack) ||
                               waits_in_openmp(stack);
    if (is_for_others || awaits_ended_threads(run, line, id)) return false;
    return has_handler || (!awaits_a_keeper(run, line, id) && tasks_awaiting_futures(run, line, id).empty() &&
                           signals_that_cannot_come(run, id).empty());
}

constexpr const char* kTeamAdvice =
    "Every thread of an OpenMP team must come to the same barriers, take its locks in one order, and release "
    "them on every path.";
constexpr const char* kJoinAdvice =
    "Wake a thread before joining it: signal what it waits on after setting its flag, or empty the queue "
    "that it fills.";
constexpr const char* kMissingSignalAdvice =
    "Look for the path on which a signal is left out: a missing notify, sentinel or Python task_done, a "
    "queue that nobody empties, or a thread that skips a barrier.";
constexpr const char* kStarvedPoolAdvice =
    "A task that waits for another keeps its worker, and a pool whose workers all do that cannot start the "
    "others. Give subtasks a pool of their own, or wait for them outside the pool.";
constexpr const char* kKeptPlacesAdvice =
    "Every place of the semaphore is taken. Look for a path that leaves out the release, or for a thread "
    "that keeps its place while it waits for another.";

// If all of it is stopped, somebody meant that.
Findings explain_stop(const Run& run, const MainLine& line) {
    for (const ThreadId id : line.threads()) {
        const Sighting& seen = *run[id].sighting;
        if (seen.activity != Activity::stopped || !seen.is_lasting || line.behind(id).empty() ||
            run[line.behind(id).back()].sighting->activity == Activity::stopped)
            continue;
        Finding finding{
            "stopped",
            Severity::warning,
            fmt::format("Process {} has been stopped, by a signal or a debugger, and {}.",
                        run[run[id].process].pid, tell_wait(run, line.behind(id)[0])),
            "`kill -CONT` lets it go on. A background process that reads the terminal is stopped by SIGTTIN.",
            {},
            {}};
        finding.blame(waiting_party(run, id));
        add_victims(run, line, id, finding);
        return {finding};
    }
    return {};
}

}  // namespace

Findings find_standstill(const Evidence& evidence) {
    const Run& run = evidence.run;
    if (has_nothing_to_suspect(evidence)) return {};
    const MainLine& line = evidence.line;
    if (Findings stopped = explain_stop(run, line); !stopped.empty()) return stopped;
    const std::vector<ThreadId>& threads = line.threads();
    if (threads.empty() ||
        !std::ranges::all_of(threads, [&](ThreadId id) { return waits_for_the_job(run, line, id); }))
        return {};
    std::vector<ThreadId> waiters = threads;
    std::erase_if(waiters, [&](ThreadId id) { return line.is_link(id); });
    if (std::ranges::any_of(waiters, [&](ThreadId id) { return may_await_a_poller(run, line, id); }))
        return {};
    const bool is_whole = line.is_standstill(threads[0]);
    if (!is_whole &&
        !(line.is_standstill_but_for_servers(threads[0]) && await_only_each_other(run, line, waiters)))
        return {};
    if (std::ranges::all_of(waiters, [&](ThreadId id) { return may_be_a_service_s_wait(run, line, id); }))
        return {};
    // A pool's thread that has run the signaller, and now has nothing to do, is no part of it.
    const auto runs_the_program = [&](ThreadId id) { return has_own_frames(run[stack_now(run[id])]); };
    if (std::ranges::any_of(waiters, runs_the_program)) std::erase_if(waiters, std::not_fn(runs_the_program));
    std::vector<std::string> waits;
    Finding finding{"standstill", Severity::error, "", kMissingSignalAdvice, {}, {}};
    finding.may_be_idleness = !await_only_each_other(run, line, waiters);
    if (const auto tasks = tasks_awaiting_futures(run, line, waiters[0]); !tasks.empty()) {
        const Stack& stack = run[stack_now(run[tasks[0]])];
        if (awaits_a_task(stack) || !is_in_native_task(stack)) finding.advice = kStarvedPoolAdvice;
        std::erase_if(waiters, [&](ThreadId id) { return std::ranges::count(tasks, id) != 0; });
        waiters.insert(waiters.begin(), tasks.begin(), tasks.end());
    }
    std::stable_partition(waiters.begin(), waiters.end(), [&](ThreadId id) {
        const Stack& stack = run[stack_now(run[id])];
        return is_in_pool_task(stack) || is_in_process_executor_task(stack) ||
               is_in_pool(stack, PoolPart::input);
    });
    const Stack& first = run[stack_now(run[waiters[0]])];
    if (awaits_a_copy(run, line, waiters[0])) finding.advice = kCopyAdvice;
    if (waits_in_openmp(first)) finding.advice = kTeamAdvice;
    if (waits_at_cpp_semaphore(first)) finding.advice = kKeptPlacesAdvice;
    for (const ThreadId id : rest_of_team(run, line, waiters[0])) {
        if (std::ranges::count(waiters, id) == 0) waiters.push_back(id);
    }
    for (const ThreadId id : waiters) {
        const size_t before = finding.culprits.size();
        finding.blame(waiting_party(run, id));
        if (finding.culprits.size() != before) waits.push_back(tell_wait(run, id));
    }
    const bool has_heartbeat = std::ranges::any_of(run.threads, [](const Thread& thread) {
        return thread.sighting && thread.sighting->loop_only_ticks;
    });
    finding.summary = fmt::format(
        "Every thread of the job{} waits for another, with no timeout, so nobody is left to signal: {}.",
        has_heartbeat ? ", but for a heartbeat," : "", wording::listed(waits));
    if (!is_whole) {
        finding.severity = Severity::warning;
        finding.add_sentence(
            "A server's thread still waits for clients, but has never had a part in these waits.");
    }
    std::set<const Places*> shown;
    for (const ThreadId id : waiters) {
        const std::vector<const Places*> kept = kept_places(run, line, id);
        for (const Places* places : kept) {
            if (shown.insert(places).second) finding.blame(keeping_party(run, *places));
        }
        if (!kept.empty()) {
            finding.advice = kKeptPlacesAdvice;
            continue;
        }
        const std::vector<const Signal*> signals = line.signals_to(id);
        if (signals.empty()) {
            blame_those_who_never_signalled(run, line, id, finding);
            continue;
        }
        const ThreadId last = signals[0]->thread;
        if (std::ranges::count(line.behind(id), last) != 0 && run[last].wait->kind == WaitKind::thread) {
            finding.blame(party(run, last, "used to signal it, and now waits here for a thread to end",
                                stack_now(run[last])));
            finding.advice = kJoinAdvice;
        }
        // One that waits too has been shown, but not what it did for the job's first waiter.
        if (std::ranges::count(waiters, signals[0]->thread) == 0 ||
            (id == waiters[0] && has_own_frames(run[signals[0]->stack]) &&
             !have_one_call_site(run[signals[0]->stack], run[stack_now(run[last])])))
            finding.blame(party(run, signals[0]->thread,
                                waiters.size() == 1 ? "last signalled it here"
                                                    : fmt::format("last signalled here what {} waits for",
                                                                  wording::thread(run, id)),
                                signals[0]->stack));
    }
    for (const ThreadId id : waiters) add_victims(run, line, id, finding);
    return {finding};
}

}  // namespace gputrace
