#include "analyzer/model/main_line.h"

#include <algorithm>

#include "analyzer/model/notebook.h"
#include "analyzer/model/pool_stacks.h"
#include "analyzer/model/scripts.h"
#include "analyzer/model/stack_kinds.h"
#include "analyzer/model/stop_signals.h"
#include "analyzer/model/tasks.h"

namespace gputrace {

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

std::vector<ThreadId> MainLine::job_s_crew(ProcessId process) const {
    std::vector<ThreadId> crew = crews_.of(process);
    if (kernel_) std::erase_if(crew, [&](ThreadId id) { return is_around_the_cell(run_, *kernel_, id); });
    return crew;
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
    std::vector<ThreadId> workers = crews_.with_children(run_[waiter].process);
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

}  // namespace gputrace
