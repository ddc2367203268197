#include "analyzer/model/missed_workers.h"

#include <algorithm>
#include <csignal>

#include "analyzer/model/endings.h"
#include "analyzer/model/fork_server.h"
#include "analyzer/model/last_words.h"
#include "analyzer/model/notebook.h"
#include "analyzer/model/pool_stacks.h"
#include "analyzer/model/scripts.h"
#include "analyzer/model/stack_kinds.h"
#include "analyzer/model/wording.h"

namespace gputrace {
namespace {

using namespace std::chrono_literals;

bool is_kin(const Run& run, const Process& dead, ProcessId waiter) {
    const auto employer = [&](const Process& process) {
        const std::optional<ProcessId> found = employer_of(run, process);
        return found ? std::optional(run.last_image(*found)) : std::nullopt;
    };
    const ProcessId parent = employer(dead).value_or(run.last_image(*dead.parent));
    return parent == waiter || employer(run[waiter]) == parent || employer(run[parent]) == waiter;
}

// One that was done before the process began may still have run its destructors beside it.
bool ended_with(const Run& run, const Thread& thread, const Process& dead) {
    const auto came_first = [&](const Exception& exception) {
        return was_raised_by(exception, thread) && exception.time < dead.started;
    };
    return thread.ended > dead.started + (dead.ending.time - dead.started) / 2 &&
           thread.created < dead.ending.time - 10ms &&
           std::chrono::abs(*thread.ended - dead.ending.time) < 100ms &&
           std::ranges::none_of(run.exceptions, came_first);
}

// A thread that passes on what other processes send: one that waits for them, or that the death has ended.
bool has_relay(const Run& run, const Process& dead, ThreadId waiter) {
    return std::ranges::any_of(run.threads, [&](const Thread& thread) {
        if (thread.process != run[waiter].process || &thread == &run[waiter]) return false;
        if (!thread.sighting) return ended_with(run, thread, dead);
        const Stack& stack = run[stack_now(thread)];
        if (is_kernel_s_own(stack)) return false;
        return (!serves_a_pool(stack) || has_own_frames(stack) ||
                awaits_future(run[stack_now(run[waiter])])) &&
               (thread.sighting->awaited == Awaited::pipe_data ||
                (thread.wait && thread.wait->lock.id.is_shared()));
    });
}

// Only a thread of its own process could end it. A loop of timeouts may look at other things in between.
bool is_private(const Run& run, const Thread& thread) {
    return awaits_own_process(thread) &&
           (!thread.sighting->is_timed || is_in_queue_get(run[stack_now(thread)]));
}

// The program's main thread had waited for it, and then went on.
bool was_noticed(const Run& run, const Process& dead) {
    if (!dead.reaped || dead.reaped > run.watch.seen || is_fork_server(run[*dead.parent])) return false;
    // A small helper can end with no thread on record.
    return !dead.main_thread || !run[*dead.main_thread].joiner ||
           was_joined_by_a_main_thread(run, run[*dead.main_thread]);
}

bool is_recent(const Process& dead, const Thread& waiter) {
    return !waiter.sighting->began_long_after(dead.ending.time);
}

// By the threads that serve one.
bool is_its_pool_open(const Run& run, const Process& dead) {
    return std::ranges::any_of(run.threads, [&](const Thread& thread) {
        return thread.process == employer_of(run, dead) && thread.sighting &&
               thread.created < dead.ending.time && serves_a_pool(run[stack_now(thread)]);
    });
}

// An executor's own thread ends with the worker, whether or not the program has noticed. A shutdown joins it.
bool was_shut_down(const Run& run, const Process& dead) {
    return std::ranges::any_of(run.threads, [&](const Thread& thread) {
        return thread.process == employer_of(run, dead) && thread.created < dead.ending.time &&
               was_joined_by_a_main_thread(run, thread) && thread.joined > dead.ending.time - 1s;
    });
}

// The job has gone on without it, and now has a later worker that is stuck on something else.
bool has_stuck_successor(const Run& run, const Process& dead, ThreadId waiter) {
    const auto is_one = [&](const Process& other) {
        if (other.parent != dead.parent || other.started < *dead.reaped || !other.main_thread ||
            other.ending.time < run[waiter].sighting->since)
            return false;
        const Thread& worker = run[*other.main_thread];
        return is_seen_stuck(worker) && has_own_frames(run[stack_now(worker)]) && awaits_own_process(worker);
    };
    return was_noticed(run, dead) && !is_recent(dead, run[waiter]) &&
           std::ranges::any_of(run.processes, is_one);
}

bool could_have_ended(const Run& run, const MainLine& line, const LastWords& words, ThreadId waiter) {
    const Process& dead = run[words.process];
    const Thread& thread = run[waiter];
    const Sighting& seen = *thread.sighting;
    if (seen.awaited == Awaited::file_lock) return false;
    // Of what is older than its process, it can only miss a message or a signal. One that merely keeps a file
    // lock is idle.
    const auto needs_its_lock = [&](ThreadId id) { return run[id].sighting->awaited == Awaited::file_lock; };
    if (dead.ending.time < run[thread.process].started &&
        ((!awaits_a_message(run, seen) && !thread.wait->lock.id.is_shared()) ||
         std::ranges::any_of(line.behind(waiter), needs_its_lock)))
        return false;
    if (awaits_pool(run[stack_now(thread)])) return !is_known_as_no_pool_s(run, dead);
    if (line.has_turned_to_idling(waiter, dead.ending.time)) return false;
    const bool is_past = !is_recent(dead, thread) && !is_its_pool_open(run, dead);
    if (is_in_pool_task(run[words.stack])) return !is_past;
    if (is_past && is_in_process_executor_task(run[words.stack]) && was_shut_down(run, dead)) return false;
    if (!is_private(run, thread)) return !has_stuck_successor(run, dead, waiter);
    return !line.awaits_a_stop_event(waiter) &&
           (has_relay(run, dead, waiter) || (!was_noticed(run, dead) && is_recent(dead, thread)));
}

}  // namespace

bool is_known_as_no_pool_s(const Run& run, const Process& dead) {
    if (!dead.main_thread || is_fork_server(run[*dead.parent])) return false;
    const Stack& creation = run[run[*dead.main_thread].creation_stack];
    if (!dead.is_forked) return creation.has("_execute_child", "/subprocess.py");
    return has_own_frames(creation) && !is_in_pool(creation, PoolPart::worker_start);
}

bool was_over_before_poll(const Run& run, const Process& dead, ThreadId waiter) {
    const Sighting& seen = *run[waiter].sighting;
    return seen.activity == Activity::polling && seen.awaited == Awaited::time && !dead.is_forked &&
           was_noticed(run, dead) && run[run[waiter].process].main_thread == waiter &&
           run.last_image(*dead.parent) == run[waiter].process && *dead.reaped < seen.since;
}

bool waits_as_a_service_might(const Run& run, ThreadId id) {
    const Sighting& seen = *run[id].sighting;
    const bool is_at_kernel_s_object = seen.system_call == "semop" || seen.system_call.starts_with("msg") ||
                                       seen.system_call.starts_with("mq_") || is_reading_an_eventfd(seen);
    return seen.is_lasting && seen.activity == Activity::blocked && !seen.is_timed &&
           (seen.awaits_a_first_contact || is_at_kernel_s_object ||
            has_function(run[seen.stack],
                         {"zmq_msg_recv", "zmq_recv", "zmq_msg_send", "zmq_send", "zmq_poll"}));
}

// A helper program that fails, or a worker that is told to end, is an everyday thing.
bool could_be_missed(const Run& run, const MainLine& line, const LastWords& words, ThreadId waiter) {
    const Process& dead = run[words.process];
    const Thread& thread = run[waiter];
    if (dead.ending.time > *run.watch.seen || !is_kin(run, dead, thread.process)) return false;
    const bool is_worker = may_be_worker(dead, run[thread.process]);
    const bool is_reaped = dead.reaped.value_or(Time::max()) < *run.watch.seen;
    // An idle service waits there too, and knows the end of any helper that it has waited for.
    if (waits_as_a_service_might(run, waiter)) {
        // A shell reaps its background jobs without a look at them.
        const bool was_to_open_it = thread.sighting->system_call == "open" && is_recent(dead, thread) &&
                                    ran_side_by_side(run, dead, run[thread.process]);
        if (!is_worker || (is_reaped && !was_to_open_it)) return false;
    } else if (!could_have_ended(run, line, words, waiter)) {
        return false;
    }
    // Setting an event waits for each process that sleeps on it to wake.
    const Stack& stack = run[stack_now(thread)];
    const bool wakes_sleepers = stack.has("notify", "/multiprocessing/synchronize.py");
    if (!wakes_sleepers && was_dismissed(run, words)) return false;
    if (awaits_pool(stack) && is_in_pool_task(run[words.stack])) return true;
    // The kill that closed a fork server's pool may have left the ring.
    const bool was_meant = !wakes_sleepers && (dead.ending.code == SIGTERM
                                                   ? is_fork_server(run[*dead.parent])
                                                   : was_killed_by_parent(words) && was_noticed(run, dead));
    // The job knew of that end before it started the waiter.
    if (was_meant && dead.reaped && *dead.reaped < run[thread.process].started) return false;
    return dead.ending.kind == Ending::Kind::killed && !was_meant ? is_worker || is_recent(dead, thread)
                                                                  : is_worker && is_recent(dead, thread);
}

}  // namespace gputrace
