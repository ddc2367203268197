#include "analyzer/model/missed_workers.h"

#include <algorithm>

#include "analyzer/model/last_words.h"
#include "analyzer/model/pool_stacks.h"
#include "analyzer/model/wording.h"

namespace gputrace {
namespace {

using namespace std::chrono_literals;

bool is_kin(const Run& run, const Process& dead, ProcessId waiter) {
    const ProcessId parent = run.last_image(*dead.parent);
    return parent == waiter || (run[waiter].parent && run.last_image(*run[waiter].parent) == parent) ||
           (run[parent].parent && run.last_image(*run[parent].parent) == waiter);
}

// Such as a DataLoader's thread for pinning, or an executor's manager.
bool has_relay(const Run& run, const MainLine& line, ThreadId waiter) {
    return std::ranges::any_of(line.crews().of(run[waiter].process), [&](ThreadId id) {
        const Thread& thread = run[id];
        if (id == waiter || !thread.sighting) return false;
        const Stack& stack = run[stack_now(thread)];
        return (!serves_a_pool(stack) || has_own_frames(stack) ||
                awaits_future(run[stack_now(run[waiter])])) &&
               (thread.sighting->awaited == Awaited::pipe_data ||
                (thread.wait && thread.wait->lock.id.is_shared()));
    });
}

// Only a thread of its own process could end it.
bool is_private(const Thread& thread) {
    return thread.sighting->awaited == Awaited::futex && !thread.wait->lock.id.is_shared() &&
           thread.sighting->system_call != "shared futex";
}

// As opposed to a fork server's child, or one that a pool has started.
bool is_known_as_no_pool_s(const Run& run, const Process& dead) {
    if (!dead.main_thread || run[*dead.main_thread].creation_stack.id == format::StackId::none) return false;
    const Stack& creation = run[run[*dead.main_thread].creation_stack];
    return dead.is_forked && has_own_frames(creation) && !is_in_pool(creation, PoolPart::worker_start);
}

bool could_have_ended(const Run& run, const MainLine& line, const Process& dead, ThreadId waiter) {
    const Thread& thread = run[waiter];
    const Stack& stack = run[stack_now(thread)];
    if (thread.sighting->awaited == Awaited::file_lock || dead.ending.time < run[thread.process].started)
        return false;
    if (awaits_pool(stack)) return !is_known_as_no_pool_s(run, dead);
    // A loop of timeouts may look at other things in between.
    if (!is_private(thread) || (thread.sighting->is_timed && !is_in_queue_get(stack))) return true;
    return line.signals_to(waiter).empty() && !line.may_await_stop_signal(waiter) &&
           has_relay(run, line, waiter);
}

}  // namespace

bool waits_in_zeromq(const Run& run, ThreadId id) {
    const Sighting& seen = *run[id].sighting;
    return seen.is_lasting && seen.activity == Activity::blocked && !seen.is_timed &&
           has_function(run[seen.stack],
                        {"zmq_msg_recv", "zmq_recv", "zmq_msg_send", "zmq_send", "zmq_poll"});
}

// A helper program that fails, or a worker that is told to end, is an everyday thing.
bool could_be_missed(const Run& run, const MainLine& line, const LastWords& words, ThreadId waiter) {
    const Process& dead = run[words.process];
    const Thread& thread = run[waiter];
    if (dead.ending.time > *run.watch.seen || !is_kin(run, dead, thread.process)) return false;
    const bool is_worker = may_be_worker(dead, run[thread.process]);
    const bool is_reaped = dead.reaped.value_or(Time::max()) < *run.watch.seen;
    // An idle service waits there too, and knows the end of any helper that it has waited for.
    if (waits_in_zeromq(run, waiter)) {
        if (!is_worker || is_reaped) return false;
    } else if (!could_have_ended(run, line, dead, waiter)) {
        return false;
    }
    // Setting an event waits for each process that sleeps on it to wake.
    const Stack& stack = run[stack_now(thread)];
    const bool wakes_sleepers = std::ranges::any_of(stack.frames, [](const Frame& frame) {
        return frame.function == "notify" && frame.file.ends_with("/multiprocessing/synchronize.py");
    });
    if (!wakes_sleepers && was_dismissed(run, words)) return false;
    if (awaits_pool(stack) && is_in_pool_task(run[words.stack])) return true;
    const bool is_recent = dead.ending.time > thread.sighting->since - 10s;
    const bool was_meant = was_killed_by_parent(words) && is_reaped && !wakes_sleepers && !awaits_pool(stack);
    return dead.ending.kind == Ending::Kind::killed && !was_meant ? is_worker || is_recent
                                                                  : is_worker && is_recent;
}

}  // namespace gputrace
