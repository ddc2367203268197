#include "analyzer/model/main_line.h"

#include <pthread.h>

#include <algorithm>
#include <csignal>

#include "analyzer/model/listeners.h"
#include "analyzer/model/loop_condition.h"
#include "analyzer/model/meant_signals.h"
#include "analyzer/model/notebook.h"
#include "analyzer/model/pool_stacks.h"
#include "analyzer/model/scripts.h"
#include "analyzer/model/stack_kinds.h"
#include "analyzer/model/stop_signals.h"
#include "analyzer/model/tasks.h"
#include "analyzer/model/wording.h"
#include "analyzer/symbols/source_code.h"

namespace gputrace {
namespace {

using format::SignalKind;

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

MainLine::MainLine(const Run& run, const WaitGraph& waits) : run_(run), waits_(waits), crews_(run) {
    if (!run.watch.seen) return;
    for (const Signal& signal : run.watch.signals) {
        signals_.emplace(signal.object, &signal);
        signals_by_thread_.emplace(signal.thread, &signal);
    }
    kernel_ = stuck_kernel(run);
    const auto is_sighted = [&](ProcessId process) {
        return std::ranges::any_of(crews_.of(process),
                                   [&](ThreadId id) { return run[id].sighting.has_value(); });
    };
    for (size_t i = 0; i < run.processes.size(); ++i) {
        const Process& process = run.processes[i];
        const std::vector<ThreadId> crew = job_s_crew(ProcessId(i));
        // In a stall, the snapshot has all who were left. Otherwise one that it lacks is at work.
        if (crew.empty() || (run.stall && !is_sighted(ProcessId(i)))) continue;
        if (!runs_a_command(ProcessId(i))) {
            for (const ThreadId id : crew) {
                if ((!run.stall || run[id].sighting) && may_act(run, id)) actors_.push_back(id);
            }
            has_listener_ = has_listener_ || may_get_input(crew);
        }
        if (kernel_ ? ProcessId(i) != kernel_ : process.parent && ProcessId(i) != run.root()) continue;
        for (const ThreadId id : crew) {
            const bool has_main = process.main_thread && !run[*process.main_thread].ended;
            if (run[id].sighting && (!has_main || process.main_thread == id)) threads_.push_back(id);
        }
    }
    if (threads_.empty() && !kernel_) threads_ = programs_of_script();
    std::set<ThreadId> seen(threads_.begin(), threads_.end());
    for (size_t i = 0; i < threads_.size(); ++i) {
        const ThreadId thread = threads_[i];
        for (const ThreadId next : next_of(thread)) {
            if (next != thread && !waits_without_holder(thread)) links_.insert(thread);
            if (!run[next].sighting || !seen.insert(next).second) continue;
            reached_from_.emplace(next, thread);
            threads_.push_back(next);
        }
    }
}

// Their main threads, for when the script itself keeps moving, or has left them running.
std::vector<ThreadId> MainLine::programs_of_script() const {
    std::vector<ThreadId> threads;
    for (size_t i = 0; i < run_.processes.size(); ++i) {
        const std::optional<ThreadId> main = run_.processes[i].main_thread;
        if (main && run_[*main].sighting && is_program(run_, ProcessId(i))) threads.push_back(*main);
    }
    return threads;
}

bool MainLine::runs_a_command(ProcessId process) const {
    return is_runner(run_[process]) && !crews_.children_of(process).empty();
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
    return is_part_of_script(run_, run_[thread].process) && waiting.sighting &&
           waiting.sighting->awaited == Awaited::futex && !waiting.sighting->is_timed &&
           !awaits_shared_object(waiting) && !may_be_woken_by_a_handler(run_[waiting.process]) &&
           std::ranges::none_of(crews_.of(waiting.process), reads_from_script);
}

std::vector<ThreadId> MainLine::job_s_crew(ProcessId process) const {
    std::vector<ThreadId> crew = crews_.of(process);
    if (kernel_) std::erase_if(crew, [&](ThreadId id) { return is_around_the_cell(run_, *kernel_, id); });
    return crew;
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

// Unlike the wait graph, this follows waits that have a timeout, and those that anyone could end.
std::vector<ThreadId> MainLine::next_of(ThreadId id) const {
    const Thread& thread = run_[id];
    if (runs_a_command(thread.process)) return crews_.children_of(thread.process);
    std::vector<ThreadId> next = inputs_of_pool(id);
    for (const WaitGraph::Edge& edge : waits_.edges(id)) {
        if (!is_held_up_by_a_manager(id)) next.push_back(edge.to);
    }
    if (!thread.wait || thread.sighting->activity == Activity::computing) return next;
    for (const Signal* signal : signals_to(id)) {
        const Thread& signaller = run_[signal->thread];
        if (!signaller.ended && !is_in_pool(run_[stack_now(signaller)], PoolPart::input))
            next.push_back(signal->thread);
    }
    std::ranges::copy(workers_at_tasks(id), std::back_inserter(next));
    std::ranges::copy(workers_of_loop(id), std::back_inserter(next));
    if (!next.empty() || is_held_up_by_a_manager(id)) return next;
    if (thread.wait->kind == WaitKind::child || polls_children(*thread.sighting))
        return crews_.children_of(thread.process);
    for (const Hold* hold : waits_.holds_against(id)) {
        if (hold->holder && hold->state == HolderState::running) next.push_back(*hold->holder);
    }
    for (const ThreadId other : crews_.of(thread.process)) {
        if (thread.wait->kind == WaitKind::thread && run_[other].handle == thread.wait->object)
            next.push_back(other);
    }
    return next.empty() ? crews_.at_other_end(id) : next;
}

// Nothing says which worker has the task whose result it waits for, so these are all that have one.
std::vector<ThreadId> MainLine::workers_at_tasks(ThreadId waiter) const {
    const Stack& stack = run_[stack_now(run_[waiter])];
    const bool is_for_pool = awaits_pool(stack);
    // One long wait with a timeout is how a program gives up on a task.
    const Sighting& seen = *run_[waiter].sighting;
    if ((!is_for_pool && !awaits_future(stack)) || (seen.is_timed && seen.activity == Activity::blocked))
        return {};
    std::vector<ThreadId> workers = crews_.of(run_[waiter].process);
    std::ranges::copy(crews_.children_of(run_[waiter].process), std::back_inserter(workers));
    // The wait for one future has a signal from the thread that runs it.
    const bool is_for_several = awaits_several_futures(stack);
    const auto has_a_task = [&](const Stack& own) {
        return is_for_pool ? is_in_pool_task(own)
                           : is_in_process_executor_task(own) || (is_for_several && is_in_executor_task(own));
    };
    std::erase_if(workers,
                  [&](ThreadId id) { return id == waiter || !has_a_task(run_[stack_now(run_[id])]); });
    return workers;
}

// A pool gives no result, and does not end, while its own thread is held up in the program's iterable. While
// it has tasks, the iterable may only be waiting for room.
std::vector<ThreadId> MainLine::inputs_of_pool(ThreadId waiter) const {
    const Stack& stack = run_[stack_now(run_[waiter])];
    if ((!awaits_pool(stack) && !is_in_pool(stack, PoolPart::termination)) ||
        !workers_at_tasks(waiter).empty())
        return {};
    std::vector<ThreadId> inputs = crews_.of(run_[waiter].process);
    std::erase_if(inputs, [&](ThreadId id) {
        return !is_seen_stuck(run_[id]) || !is_in_pool(run_[stack_now(run_[id])], PoolPart::input);
    });
    return inputs;
}

// As with `asyncio.to_thread`. The loop has nothing else to wake it. Beside one that will go on by itself,
// the others may be idle.
std::vector<ThreadId> MainLine::workers_of_loop(ThreadId loop) const {
    const Sighting& seen = *run_[loop].sighting;
    if (seen.awaited != Awaited::tasks || !seen.is_lasting ||
        may_be_woken_by_a_handler(run_[run_[loop].process]) ||
        std::ranges::none_of(seen.tasks, awaits_a_bare_future))
        return {};
    std::vector<ThreadId> workers = crews_.of(run_[loop].process);
    std::erase_if(workers,
                  [&](ThreadId id) { return id == loop || !is_in_executor_task(run_[stack_now(run_[id])]); });
    const auto is_held_up = [&](ThreadId id) { return waits_for_good(id); };
    if (!std::ranges::all_of(workers, is_held_up)) std::erase_if(workers, is_held_up);
    return workers;
}

bool MainLine::is_held_up_by_a_manager(ThreadId client) const {
    const std::optional<Sighting>& seen = run_[client].sighting;
    if (!is_seen_stuck(run_[client]) || seen->awaited != Awaited::pipe_data || seen->peers.size() != 1 ||
        !calls_a_manager(run_[seen->stack]))
        return false;
    const std::vector<ThreadId>& server = crews_.of(seen->peers[0]);
    const auto runs_the_program = [&](ThreadId id) {
        return run_[seen->peers[0]].main_thread != id && has_own_frames(run_[stack_now(run_[id])]);
    };
    return std::ranges::none_of(server, runs_the_program) && std::ranges::any_of(server, [&](ThreadId id) {
               return is_seen_stuck(run_[id]) && run_[id].sighting->awaited == Awaited::futex &&
                      !run_[id].sighting->is_timed &&
                      is_in_manager(run_[stack_now(run_[id])], "serve_client");
           });
}

std::vector<ThreadId> MainLine::behind(ThreadId thread) const {
    std::vector<ThreadId> chain;
    while (reached_from_.contains(thread)) chain.push_back(thread = reached_from_.at(thread));
    return chain;
}

bool MainLine::waits_without_holder(ThreadId waiter) const {
    const Thread& thread = run_[waiter];
    if (!thread.wait || !thread.sighting || !thread.sighting->is_lasting || runs_a_command(thread.process) ||
        (thread.sighting->activity != Activity::blocked && thread.sighting->activity != Activity::polling))
        return false;
    switch (thread.wait->kind) {
        case WaitKind::barrier: return true;
        case WaitKind::condition: return waits_.edges(waiter).empty();
        case WaitKind::lock:
            return may_be_signal(thread.wait->lock.kind) && waits_.holds_against(waiter).empty();
        case WaitKind::call:
            return thread.sighting->awaited == Awaited::futex && waits_.edges(waiter).empty();
        default: return false;
    }
}

bool MainLine::waits_for_good(ThreadId waiter) const {
    return waits_without_holder(waiter) && !run_[waiter].wait->is_timed;
}

uint64_t MainLine::object_of(ThreadId waiter) const {
    if (!waits_without_holder(waiter)) return 0;
    const Wait& wait = *run_[waiter].wait;
    if (wait.kind == WaitKind::condition || wait.kind == WaitKind::barrier) return wait.object;
    if (wait.kind == WaitKind::call && waits_on_condition(run_[run_[waiter].sighting->stack])) {
        // A wait that keeps timing out is on no record for long, but its futex lies inside the variable.
        const uint64_t futex = run_[waiter].sighting->address;
        const auto after = signals_.upper_bound(futex);
        const uint64_t nearest = after == signals_.begin() ? 0 : std::prev(after)->first;
        return futex - nearest < sizeof(pthread_cond_t) ? nearest : 0;
    }
    const bool times_out_in_queue =
        wait.kind == WaitKind::call && wait.is_timed && is_in_queue_get(run_[wait.lock.stack]);
    if (wait.kind != WaitKind::lock && !times_out_in_queue) return 0;
    if (wait.lock.id.basis != LockId::Basis::address) return wait.lock.id.value;
    // Python's Condition has let go of its own lock, and waits for one that it has made for the occasion.
    const Signal* last = nullptr;
    for (auto [entry, end] = signals_by_thread_.equal_range(waiter); entry != end; ++entry) {
        const Signal* signal = entry->second;
        const bool is_in_time =
            signal->time <= wait.since || wait.is_timed || run_[waiter].sighting->repeats_its_wait;
        if (signal->kind == SignalKind::released && is_in_time &&
            (last == nullptr || signal->time > last->time))
            last = signal;
    }
    return last != nullptr ? last->object : 0;
}

std::vector<const Signal*> MainLine::signals_to(ThreadId waiter) const {
    std::vector<const Signal*> found;
    const uint64_t object = object_of(waiter);
    if (object == 0) return found;
    const Thread& thread = run_[waiter];
    const std::string own_use = wording::python_primitive(run_[thread.wait->lock.stack]);
    for (auto [entry, end] = signals_.equal_range(object); entry != end; ++entry) {
        const Signal* signal = entry->second;
        const bool is_shared = thread.wait->kind == WaitKind::lock && thread.wait->lock.id.is_shared();
        if (signal->thread == waiter || signal->kind == SignalKind::checked ||
            (signal->stack.process != thread.process && !is_shared))
            continue;
        // Another who waits in the same way is no help.
        if (signal->kind != SignalKind::released || own_use.empty() ||
            wording::python_primitive(run_[signal->stack]) != own_use)
            found.push_back(signal);
    }
    if (thread.wait->kind == WaitKind::barrier) keep_absent_members(thread, found);
    std::ranges::sort(found, std::greater(), &Signal::time);
    return found;
}

// Those who have come to this barrier before, and are not there now. Without the record of its making, that
// could have been another barrier at the same address.
void MainLine::keep_absent_members(const Thread& waiter, std::vector<const Signal*>& arrivals) const {
    std::optional<Time> made;
    for (auto [entry, end] = signals_.equal_range(waiter.wait->object); entry != end; ++entry) {
        const Signal* signal = entry->second;
        if (signal->kind == SignalKind::checked && signal->stack.process == waiter.process)
            made = std::max(made.value_or(signal->time), signal->time);
    }
    std::erase_if(arrivals, [&](const Signal* arrival) {
        const std::optional<Wait>& wait = run_[arrival->thread].wait;
        return !made || arrival->time < *made ||
               (wait && wait->kind == WaitKind::barrier && wait->object == waiter.wait->object);
    });
}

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

// A main thread also runs the signal handlers.
bool MainLine::is_heartbeat_beside(ThreadId thread, ThreadId waiter) const {
    const Thread& waiting = run_[waiter];
    if (!waiting.wait || !waiting.sighting || thread == waiter) return false;
    return (is_beyond_a_heartbeat(run_, waiting, run_[thread].process) || loops_on_a_flag(run_, waiting)) &&
           run_[run_[thread].process].main_thread != thread &&
           is_heartbeat(run_, thread, waiting.wait->since);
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

}  // namespace gputrace
