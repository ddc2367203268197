// Whether anything could yet end a wait: another thread, a signal's handler or outside input.
#include <algorithm>
#include <csignal>

#include "analyzer/model/listeners.h"
#include "analyzer/model/loop_condition.h"
#include "analyzer/model/main_line.h"
#include "analyzer/model/meant_signals.h"
#include "analyzer/model/pool_stacks.h"
#include "analyzer/model/scripts.h"
#include "analyzer/model/stack_kinds.h"
#include "analyzer/model/stop_signals.h"
#include "analyzer/model/wording.h"
#include "analyzer/symbols/source_code.h"

namespace gputrace {
namespace {

// The outermost of the program's functions that the thread is known to have run, or nothing.
std::string task_of(const Run& run, ThreadId id) {
    const Thread& thread = run[id];
    StackRef known = stack_now(thread);
    for (const Exception& exception : run.exceptions) {
        if (exception.is_of(thread)) known = exception.stack;
    }
    return task_in(run[known]);
}

// One line can start threads with different tasks, in a loop.
bool are_alike(const Run& run, ThreadId a, ThreadId b) {
    if (run[run[a].creation_stack].signature() != run[run[b].creation_stack].signature()) return false;
    const std::string first = task_of(run, a);
    const std::string second = task_of(run, b);
    return first.empty() || second.empty() || first == second;
}

// Whether nothing that a heartbeat in that process does can end the wait. What it prints may yet be flushed
// into a pipe.
bool is_beyond_a_heartbeat(const Run& run, const Thread& waiter, ProcessId process) {
    const Sighting& seen = *waiter.sighting;
    if (polls_the_device(seen)) return true;
    if (seen.is_timed) return seen.awaited == Awaited::file_lock;
    switch (seen.awaited) {
        case Awaited::futex:
        case Awaited::child:
        case Awaited::pipe_room:
        case Awaited::file_lock:
        case Awaited::tasks: return true;
        case Awaited::pipe_data:
            return std::ranges::count(seen.peers, process) == 0 || awaits_a_message(run, seen);
        default: return false;
    }
}

// libc has called back into the program. The signal's own frame has no name.
bool may_be_in_handler(const Stack& stack) {
    return std::any_of(
        std::ranges::find_if(stack.frames, is_in_libc), stack.frames.end(),
        [](const Frame& frame) { return !frame.is_in_library() && frame.function != "_start"; });
}

// A heartbeat sets no flag. A loop in a process that handles a stop signal is how a service waits for that.
bool loops_on_a_flag(const Run& run, const Thread& thread) {
    const Sighting& seen = *thread.sighting;
    return tests_only_flags(seen.loop) && !run[thread.process].handles_a_stop_signal &&
           (seen.activity == Activity::spinning ||
            (seen.activity == Activity::polling && seen.awaited == Awaited::time));
}

// From Python 3.13 each wait in a queue.SimpleQueue has a semaphore of its own, so nothing says who has put
// items there before. Pools and executors are built on that queue.
bool hides_its_signallers(const Run& run, const Thread& waiter) {
    return run[waiter.process].python_version >= 13 && waiter.wait && waiter.wait->kind == WaitKind::lock &&
           waiter.wait->lock.kind == format::LockKind::semaphore && !waiter.wait->lock.id.is_shared() &&
           may_wait_in_simple_queue(run[stack_now(waiter)]);
}

}  // namespace

bool MainLine::has_helper(ThreadId waiter, const std::vector<ThreadId>& kin, Kin state) const {
    const std::vector<const Signal*> signals = signals_to(waiter);
    const std::vector<ThreadId> chain = behind(waiter);
    const std::vector<ThreadId> workers =
        run_[waiter].sighting ? workers_at_tasks(waiter) : std::vector<ThreadId>();
    const auto may_come_again = [&](const Signal* signal) {
        return may_get_a_successor(signal->thread, waiter);
    };
    if (kin.empty() && std::ranges::any_of(signals, may_come_again)) return true;
    const bool is_idle = is_idle_in_a_pool(run_[stack_now(run_[waiter])]);
    const bool is_hidden = hides_its_signallers(run_, run_[waiter]);
    return std::ranges::any_of(actors_, [&](ThreadId id) {
        const Thread& actor = run_[id];
        if (id == waiter || std::ranges::count(chain, id) != 0 || is_heartbeat_beside(id, waiter) ||
            is_script_beside(id, waiter))
            return false;
        if (is_busy(actor) || run_[actor.process].main_thread == id || !actor.sighting->is_timed ||
            actor.sighting->awaited == Awaited::outside || std::ranges::count(workers, id) != 0)
            return true;
        const auto is_alike = [&](ThreadId other) { return are_alike(run_, id, other); };
        const bool is_in_one_long_sleep = actor.sighting->activity == Activity::blocked &&
                                          actor.sighting->since - actor.created < std::chrono::seconds(1);
        // As a supervisor does before it starts another.
        const auto pauses_after = [&](ThreadId other) {
            return run_[other].creator == id && run_[other].ended &&
                   actor.sighting->activity == Activity::blocked &&
                   actor.sighting->since > *run_[other].ended - std::chrono::milliseconds(100);
        };
        const bool may_be_the_awaited = is_in_one_long_sleep ||
                                        (is_hidden && actor.process == run_[waiter].process) ||
                                        (is_idle && is_in_any_pool_s_task(run_[stack_now(actor)]));
        return std::ranges::any_of(kin, pauses_after) ||
               std::ranges::count(signals, id, &Signal::thread) != 0 || std::ranges::any_of(kin, is_alike) ||
               kin.empty() || (may_be_the_awaited && state == Kin::may_be_fine);
    });
}

bool MainLine::may_get_a_successor(ThreadId ended, ThreadId waiter) const {
    const std::optional<ThreadId> creator = run_[ended].creator;
    if (!run_[ended].ended || !creator || creator == waiter ||
        std::ranges::count(behind(waiter), *creator) != 0)
        return false;
    const std::optional<Sighting>& seen = run_[*creator].sighting;
    return seen && seen->awaited == Awaited::time && !seen->loop_only_ticks && !seen->loop_only_sleeps &&
           !seen->loop_only_waits && !tests_only_flags(seen->loop);
}

// Nothing that the script does could end that wait: its process reads no pipe of the script's, and handles no
// signal.
bool MainLine::is_script_beside(ThreadId thread, ThreadId waiter) const {
    const Thread& waiting = run_[waiter];
    const auto reads_from_script = [&](ThreadId id) {
        const std::optional<Sighting>& seen = run_[id].sighting;
        return !seen || std::ranges::any_of(seen->peers, [&](ProcessId peer) {
            return peer != waiting.process && is_run_by_script(run_, peer);
        });
    };
    return is_part_of_script(run_, run_[thread].process) && waiting.sighting && awaits_own_process(waiting) &&
           !waiting.sighting->is_timed && !may_be_woken_by_a_handler(run_[waiting.process]) &&
           std::ranges::none_of(crews_.of(waiting.process), reads_from_script);
}

// A main thread also runs the signal handlers.
bool MainLine::is_heartbeat_beside(ThreadId thread, ThreadId waiter) const {
    const Thread& waiting = run_[waiter];
    if (!waiting.wait || !waiting.sighting || thread == waiter) return false;
    return (is_beyond_a_heartbeat(run_, waiting, run_[thread].process) || loops_on_a_flag(run_, waiting)) &&
           run_[run_[thread].process].main_thread != thread &&
           is_heartbeat(run_, thread, waiting.wait->since);
}

bool MainLine::is_standstill(ThreadId waiter) const {
    return (run_.stall || is_quiet_but_for_heartbeats(waiter)) && !has_listener_ && !has_helper(waiter);
}

bool MainLine::is_standstill_but_for_servers(ThreadId waiter) const {
    if (!run_.stall && !is_quiet_but_for_heartbeats(waiter)) return false;
    std::set<ThreadId> servers;
    for (size_t i = 0; i < run_.processes.size(); ++i) {
        std::vector<ThreadId> others = job_s_crew(ProcessId(i));
        std::erase_if(others,
                      [&](ThreadId id) { return is_idle_server(run_, id) && servers.insert(id).second; });
        if (may_get_input(others)) return false;
    }
    return std::ranges::all_of(
        actors_, [&](ThreadId id) { return servers.contains(id) || is_heartbeat_beside(id, waiter); });
}

// To the monitor, their output is progress.
bool MainLine::is_quiet_but_for_heartbeats(ThreadId waiter) const {
    // A kernel has one of its own.
    bool has_heartbeat = kernel_ && run_[waiter].sighting && !run_[waiter].sighting->is_timed &&
                         run_[waiter].sighting->awaited != Awaited::file_lock &&
                         is_beyond_a_heartbeat(run_, run_[waiter], *kernel_);
    for (size_t i = 0; i < run_.processes.size(); ++i) {
        for (const ThreadId id : job_s_crew(ProcessId(i))) {
            if (is_heartbeat_beside(id, waiter)) {
                has_heartbeat = true;
            } else if (!is_seen_stuck(run_[id]) && !relays_logs(run_, id)) {
                return false;
            }
        }
    }
    return has_heartbeat;
}

bool MainLine::may_get_input(const std::vector<ThreadId>& crew) const {
    const auto says_that_it_awaits_a_handler = [&](ThreadId id) {
        return waits_without_holder(id) && run_[id].sighting->waits_aloud &&
               may_be_woken_by_a_handler(run_[run_[id].process]);
    };
    return has_listener(run_, crew) || std::ranges::any_of(crew, says_that_it_awaits_a_handler) ||
           std::ranges::any_of(crew, [&](ThreadId id) { return awaits_a_timer(id); });
}

// A signal's handler has ended this wait before, and the process still has one for a timer.
bool MainLine::awaits_a_timer(ThreadId waiter) const {
    const uint64_t caught = run_[run_[waiter].process].signals.caught_signals;
    const bool may_have_timer = SignalMasks::has(caught, SIGALRM) || caught >> (SIGRTMIN - 1) != 0;
    if (!may_have_timer || object_of(waiter) == 0) return false;
    const auto [first, end] = signals_.equal_range(object_of(waiter));
    return std::any_of(first, end,
                       [&](const auto& entry) { return may_be_in_handler(run_[entry.second->stack]); });
}

bool MainLine::may_await_stop_signal(ThreadId waiter) const {
    const Thread& thread = run_[waiter];
    return run_[thread.process].handles_a_stop_signal && signals_to(waiter).empty();
}

bool MainLine::awaits_a_stop_event(ThreadId waiter) const {
    const Stack& stack = run_[stack_now(run_[waiter])];
    const Frame* site = stack.call_site();
    if (!may_await_stop_signal(waiter) || wording::python_primitive(stack) != "threading.Event.wait" ||
        site == nullptr)
        return false;
    const std::vector<std::string> lines = symbols::lines_if_source(site->file);
    return site->line < 1 || size_t(site->line) > lines.size() ||
           names_a_stop_flag(std::string(symbols::statement(lines[site->line - 1])));
}

bool MainLine::has_turned_to_idling(ThreadId waiter, Time time) const {
    return may_await_stop_signal(waiter) && run_[waiter].sighting->began_long_after(time) &&
           wording::python_primitive(run_[stack_now(run_[waiter])]).ends_with("Event.wait") &&
           signals_meant_for(run_, waiter).empty();
}

}  // namespace gputrace
