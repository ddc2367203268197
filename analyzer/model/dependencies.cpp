#include "analyzer/model/dependencies.h"

#include <fmt/format.h>

#include <algorithm>

#include "analyzer/model/build_sightings.h"
#include "analyzer/model/fork_server.h"
#include "analyzer/model/hidden_locks.h"
#include "analyzer/model/pool_stacks.h"
#include "analyzer/model/stack_kinds.h"
#include "analyzer/model/stop_signals.h"
#include "analyzer/model/tasks.h"
#include "analyzer/model/wording.h"

namespace gputrace {
namespace {

// The function whose static variable, or the function of libc's whose lock, a futex waiter is held up in.
const Frame* guarded_function(const Stack& stack) {
    const auto guard = std::ranges::find(stack.frames, "__cxa_guard_acquire", &Frame::function);
    if (guard != stack.frames.end()) return guard + 1 != stack.frames.end() ? &guard[1] : nullptr;
    const auto outside = std::ranges::find_if_not(stack.frames, is_in_libc);
    return outside == stack.frames.begin() || outside[-1].function == "syscall" ? nullptr : &outside[-1];
}

// Most machines have no names for libc's inner functions, and there two places that are close must do.
bool are_one_function(const Frame& a, const Frame& b) {
    constexpr uint64_t kClose = 512;
    if (!a.function.empty() || !b.function.empty()) return a.function == b.function;
    return is_in_libc(a) && is_in_libc(b) &&
           std::max(a.offset, b.offset) - std::min(a.offset, b.offset) < kClose;
}

// Such locks do not say who has them. It is whoever is inside that function and has got past the lock.
std::optional<ThreadId> find_insider(const Run& run, const Crews& crews, ThreadId waiter) {
    const Sighting& own = *run[waiter].sighting;
    const Frame* function = guarded_function(run[own.stack]);
    // Unnamed, it could also be the inside of a condition's or a semaphore's wait, which nobody holds.
    if (function == nullptr || (function->function.empty() && !is_in_once(run[own.stack]) &&
                                !has_function(run[own.stack], {"lll_lock_wait_private"})))
        return std::nullopt;
    std::vector<ThreadId> insiders;
    for (const ThreadId id : crews.of(run[waiter].process)) {
        const std::optional<Sighting>& other = run[id].sighting;
        if (!other) continue;
        const auto visits = std::ranges::count_if(run[stack_now(run[id])].frames, [&](const Frame& frame) {
            return are_one_function(frame, *function);
        });
        const bool waits_too = other->awaited == Awaited::futex && other->address == own.address;
        if (visits > (waits_too ? 1 : 0)) insiders.push_back(id);
    }
    // A signal handler has come back into libc.
    if (insiders.empty() && is_in_libc(*function) &&
        has_function(run[own.stack], {"lll_lock_wait_private"})) {
        const std::vector<Frame>& frames = run[own.stack].frames;
        const auto handler = std::ranges::find(frames, "__restore_rt", &Frame::function);
        if (handler != frames.end() && handler + 1 != frames.end() && is_in_libc(handler[1])) return waiter;
    }
    return insiders.size() == 1 ? std::optional(insiders[0]) : std::nullopt;
}

// Nor does a module's lock. It is one of those who are in the middle of an import.
std::vector<ThreadId> find_importers(const Run& run, const Crews& crews, ThreadId waiter) {
    std::vector<ThreadId> importers;
    for (const ThreadId id : crews.of(run[waiter].process)) {
        const Stack& stack = run[stack_now(run[id])];
        if (!run[id].sighting || (stack.is_cut_short && id != waiter)) return {};
        if (!waits_for_import_lock(run, run[id]) && has_function(stack, {"_find_and_load"}))
            importers.push_back(id);
    }
    return importers;
}

bool waits_for_gil(const Thread& thread) { return thread.wait && thread.wait->lock.kind == LockKind::gil; }

bool awaits_only_time_or_a_thread(const Sighting& seen) {
    return seen.awaited == Awaited::time || seen.awaited == Awaited::futex;
}

bool is_recorded_in_full(const Wait& wait) {
    return wait.kind != WaitKind::call && wait.kind != WaitKind::device && wait.kind != WaitKind::fork;
}

// The recorded wait is only the latest of many.
void drop_timeout(Thread& thread) {
    Sighting& seen = *thread.sighting;
    if (!seen.repeats_its_wait || !is_seen_stuck(thread) || seen.activity == Activity::stopped) return;
    seen.activity = Activity::blocked;
    seen.is_timed = false;
    seen.retries.clear();
    if (!thread.wait || !thread.wait->is_timed) return;
    thread.wait->is_timed = false;
    thread.wait->since = std::min(thread.wait->since, seen.since);
}

void give_wait(Thread& thread) {
    const Sighting& seen = *thread.sighting;
    // A thread that is going round a loop was caught in this wait by chance.
    if (thread.wait && seen.activity != Activity::blocked && seen.activity != Activity::stopped &&
        !thread.wait->is_timed &&
        (thread.wait->kind == WaitKind::condition || thread.wait->kind == WaitKind::barrier ||
         !thread.wait->was_seen_busy))
        thread.wait.reset();
    if (thread.wait || seen.activity == Activity::computing) return;
    const bool is_for_child = seen.activity == Activity::blocked && seen.awaited == Awaited::child;
    LockUse place;
    place.stack = seen.stack;
    thread.wait = Wait{
        is_for_child ? WaitKind::child : WaitKind::call,    seen.system_call, seen.address, place, seen.since,
        seen.activity != Activity::blocked || seen.is_timed};
}

// Without a snapshot, only a call that waits for the whole device is known to wait for every callback.
bool waits_for_callbacks(const Thread& thread) {
    if (!thread.wait || thread.wait->kind != WaitKind::device) return false;
    const std::string& call = thread.wait->call;
    return call == "cuCtxSynchronize" || call == "cudaDeviceSynchronize" || is_seen_stuck(thread);
}

// And nothing else could give that event loop work.
bool only_awaits_subprocesses(const Run& run, const Crews& crews, ThreadId id) {
    const Sighting& loop = *run[id].sighting;
    const auto is_idle = [](const AsyncTask& task) {
        return may_await_a_subprocess(task) || awaits_other_tasks(task) || task.has_failed();
    };
    const auto may_call = [&](ThreadId other) {
        const Stack& stack = run[stack_now(run[other])];
        return other != id && (may_act(run, other) || has_own_frames(stack) || is_in_executor_task(stack));
    };
    return loop.awaited == Awaited::tasks && loop.is_lasting &&
           std::ranges::any_of(loop.tasks, may_await_a_subprocess) &&
           std::ranges::all_of(loop.tasks, is_idle) && !may_be_woken_by_a_handler(run[run[id].process]) &&
           std::ranges::none_of(crews.of(run[id].process), may_call);
}

std::vector<ThreadId> workers_of_joblib(const Run& run, const Crews& crews, ThreadId waiter) {
    std::vector<ThreadId> workers = crews.with_children(run[waiter].process);
    std::erase_if(workers, [&](ThreadId id) {
        return id == waiter || (run[id].sighting && !is_in_joblib_task(run[stack_now(run[id])]));
    });
    return workers;
}

std::optional<Dependency> dependency_of(const Run& run, const Crews& crews, ThreadId id) {
    const Thread& thread = run[id];
    const auto on = [&](std::vector<ThreadId> threads, bool needs_only_one) -> std::optional<Dependency> {
        if (threads.empty()) return std::nullopt;
        return Dependency{id, std::move(threads), needs_only_one, wording::wait(run, thread)};
    };
    if (waits_for_import_lock(run, thread)) return on(find_importers(run, crews, id), true);
    if (!thread.wait || is_recorded_in_full(*thread.wait)) return std::nullopt;
    if (waits_for_callbacks(thread)) {
        std::vector<ThreadId> callbacks = crews.of(thread.process);
        std::erase_if(callbacks, [&](ThreadId other) {
            return other == id || !runs_host_callback(run[stack_now(run[other])]);
        });
        if (std::optional<Dependency> found = on(callbacks, false)) {
            found->why += ", behind a host callback";
            return found;
        }
    }
    if (!thread.sighting) return std::nullopt;
    const Sighting& seen = *thread.sighting;
    if (seen.is_lasting && polls_children(seen)) return on(crews.children_of(thread.process), true);
    if (is_seen_stuck(thread) && awaits_joblib(run[seen.stack]))
        return on(workers_of_joblib(run, crews, id), true);
    if (is_seen_stuck(thread) && seen.awaited == Awaited::file_lock) return on(crews.at_other_end(id), false);
    if (seen.activity != Activity::blocked || seen.is_timed) return std::nullopt;
    if (only_awaits_subprocesses(run, crews, id)) return on(crews.children_of(thread.process), true);
    if (seen.awaited == Awaited::futex) {
        const std::optional<ThreadId> owner = seen.owner ? seen.owner : find_insider(run, crews, id);
        return owner ? on({*owner}, false) : std::nullopt;
    }
    return seen.is_lasting ? on(crews.at_other_end(id), true) : std::nullopt;
}

// A worker's wait for a task mostly has a timeout only so that it can check on its parent. One that does more
// then, such as sending a short batch, is idle once it has done that in vain.
bool is_idle_consumer(const Run& run, ThreadId id) {
    const Sighting& seen = *run[id].sighting;
    return is_in_queue_get(run[seen.stack]) &&
           (!seen.acts_on_timeout || has_woken_since(run, id, run.stall ? run.stall->since : seen.since));
}

}  // namespace

StackRef stack_now(const Thread& thread) {
    return thread.wait       ? thread.wait->lock.stack
           : thread.sighting ? thread.sighting->stack
                             : StackRef{thread.process};
}

bool is_busy(const Thread& thread) {
    constexpr double kBusy = 0.03;
    return !thread.sighting ||
           (thread.sighting->activity == Activity::computing && thread.sighting->cpu_share > kBusy);
}

bool is_seen_stuck(const Thread& thread) {
    return thread.sighting && thread.sighting->is_lasting && thread.sighting->activity != Activity::computing;
}

bool relays_logs(const Run& run, ThreadId id) {
    const Stack& stack = run[stack_now(run[id])];
    return !is_busy(run[id]) && !has_own_frames(stack) &&
           (stack.has("_monitor", "/logging/handlers.py") ||
            stack.has("_queued_writer", "/loguru/_handler.py"));
}

bool may_act(const Run& run, ThreadId id) {
    const Thread& thread = run[id];
    if (is_busy(thread)) return true;
    if (relays_logs(run, id)) return false;
    const Sighting& seen = *thread.sighting;
    // A main thread also runs the signal handlers.
    if (seen.loop_only_sleeps && awaits_only_time_or_a_thread(seen) && run[thread.process].main_thread != id)
        return false;
    if (seen.activity == Activity::computing || seen.awaited == Awaited::disk) return true;
    if (seen.activity == Activity::spinning || seen.activity == Activity::stopped) return false;
    // It wakes every 5 ms, but only the holder can get it any further.
    if (seen.activity == Activity::blocked && waits_for_gil(thread)) return false;
    const Stack& stack = run[seen.stack];
    if (is_idle_fork_server(stack)) return false;
    // A manager only answers. But a timeout of its client's is kept there, by the thread that serves it.
    if (is_in_manager(stack, "serve_client") && seen.is_timed) return true;
    if (is_in_manager(stack, "serve_forever") && run[thread.process].main_thread == id &&
        run[thread.process].parent)
        return false;
    const bool is_the_job_s = run[thread.process].main_thread == id || has_own_frames(stack);
    if (seen.awaited == Awaited::outside || seen.awaited == Awaited::signal) return is_the_job_s;
    if (seen.awaited == Awaited::file_lock) return false;
    if (seen.awaited == Awaited::unknown && seen.activity == Activity::blocked)
        return is_the_job_s && (!thread.wait || thread.wait->kind == WaitKind::call);
    // A timer's thread has none of the program's frames until it fires.
    const bool is_timer =
        stack.has("run", "/threading.py") && std::ranges::all_of(stack.frames, [](const Frame& frame) {
            return !frame.is_python || frame.file.ends_with("/threading.py");
        });
    const bool is_asleep = seen.activity == Activity::blocked && seen.is_timed && !is_idle_consumer(run, id);
    // A cell has no file, so nothing says that its loop has no deadline.
    const bool polls_in_a_cell = seen.activity == Activity::polling && has_own_frames(stack) &&
                                 stack.call_site()->file.find("/ipykernel_") != std::string::npos;
    return seen.loop_acts_in_time || polls_in_a_cell || (is_asleep && (is_the_job_s || is_timer));
}

bool only_awaits_signals(const Thread& thread) {
    const std::optional<Sighting>& seen = thread.sighting;
    return seen && seen->is_lasting &&
           (seen->loop_only_sleeps || (seen->awaited == Awaited::signal && !seen->is_timed));
}

bool has_woken_since(const Run& run, ThreadId id, Time time) {
    const Thread& thread = run[id];
    // Samples are up to a quarter of a stall apart.
    return thread.sighting && thread.sighting->is_timed &&
           thread.sighting->last_ran - stall_threshold(run[thread.process]) / 2 > time;
}

bool idles_for_ever(const Run& run, ThreadId id, Time since) {
    return has_woken_since(run, id, since) && !is_busy(run[id]) && run[id].sighting->loop_never_ends &&
           awaits_only_time_or_a_thread(*run[id].sighting);
}

bool is_heartbeat(const Run& run, ThreadId id, Time since) {
    return idles_for_ever(run, id, since) && run[id].sighting->loop_only_ticks;
}

bool waits_again_in_vain(const Run& run, ThreadId id, Time time) {
    const Thread& thread = run[id];
    if (!has_woken_since(run, id, time) || !is_seen_stuck(thread)) return false;
    const Sighting& seen = *thread.sighting;
    return seen.activity == Activity::polling && seen.loop_only_waits &&
           !may_be_woken_by_a_handler(run[thread.process]);
}

bool awaits_a_message(const Run& run, const Sighting& seen) {
    return !wording::python_primitive(run[seen.stack]).empty();
}

bool awaits_shared_object(const Thread& thread) {
    return thread.wait->lock.id.is_shared() || thread.sighting->system_call == "shared futex";
}

bool polls_children(const Sighting& sighting) {
    return sighting.activity != Activity::computing &&
           std::ranges::any_of(sighting.retries,
                               [](const std::string& call) { return call.starts_with("wait"); });
}

bool polls_the_device(const Sighting& sighting) {
    return std::ranges::any_of(sighting.retries,
                               [](const std::string& call) { return call.ends_with("Query"); });
}

Crews::Crews(const Run& run) : run_(run), threads_(run.processes.size()) {
    for (size_t i = 0; i < run.threads.size(); ++i) {
        const Thread& thread = run.threads[i];
        const Process& process = run[thread.process];
        // One that began after the snapshot is no part of what that shows.
        const bool is_later = run.stall && !thread.sighting && thread.created > *run.watch.seen;
        const bool is_gone = !thread.sighting && run.watch.seen && process.ending.is_over() &&
                             process.ending.time < *run.watch.seen;
        if (!thread.ended && !is_later && !is_gone && !process.replaced_by)
            threads_[size_t(thread.process)].push_back(ThreadId(i));
        if (process.main_thread != ThreadId(i) || process.replaced_by) continue;
        const std::optional<ProcessId> employer = employer_of(run, process);
        if (employer && (thread.sighting || process.ending.kind == Ending::Kind::running))
            children_.emplace(run.last_image(*employer), ThreadId(i));
    }
}

// A process does what its main thread does, unless another is at work. A sleeper may yet write, but whoever
// has let a pipe stay full or a lock stay locked for this long is not about to change that in its sleep.
std::vector<ThreadId> Crews::at_other_end(ThreadId waiter) const {
    const Sighting& seen = *run_[waiter].sighting;
    const bool has_messages = awaits_a_message(run_, seen);
    std::vector<ThreadId> threads;
    for (const ProcessId peer : seen.peers) {
        // It tells of a worker's end.
        if (is_fork_server(run_[peer]) && run_[peer].parent == run_[waiter].process) {
            for (const ThreadId child : children_of(run_[waiter].process)) {
                if (run_[run_[child].process].parent == peer) threads.push_back(child);
            }
            continue;
        }
        for (const ThreadId id : of(peer)) {
            const bool is_ticking = has_messages && is_heartbeat(run_, id, seen.since);
            const bool could =
                seen.awaited == Awaited::pipe_data ? may_act(run_, id) && !is_ticking : is_busy(run_[id]);
            const bool needs_gil = peer == run_[waiter].process && waits_for_gil(run_[id]);
            if (id != waiter && (could || needs_gil || run_[peer].main_thread == id)) threads.push_back(id);
        }
    }
    if (threads.empty() && seen.peers == std::vector{run_[waiter].process}) threads.push_back(waiter);
    return threads;
}

std::vector<ThreadId> Crews::children_of(ProcessId process) const {
    std::vector<ThreadId> children;
    for (auto [entry, end] = children_.equal_range(process); entry != end; ++entry)
        children.push_back(entry->second);
    return children;
}

std::vector<ThreadId> Crews::with_children(ProcessId process) const {
    std::vector<ThreadId> threads = of(process);
    std::ranges::copy(children_of(process), std::back_inserter(threads));
    return threads;
}

void add_dependencies(Run& run) {
    for (Thread& thread : run.threads) {
        if (!thread.sighting) continue;
        drop_timeout(thread);
        give_wait(thread);
    }
    const Crews crews(run);
    for (size_t i = 0; i < run.threads.size(); ++i) {
        if (std::optional<Dependency> found = dependency_of(run, crews, ThreadId(i)))
            run.dependencies.push_back(std::move(*found));
    }
}

}  // namespace gputrace
