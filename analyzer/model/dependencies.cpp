#include "analyzer/model/dependencies.h"

#include <algorithm>

#include "analyzer/model/crews.h"
#include "analyzer/model/doings.h"
#include "analyzer/model/hidden_locks.h"
#include "analyzer/model/pool_stacks.h"
#include "analyzer/model/stack_kinds.h"
#include "analyzer/model/stop_signals.h"
#include "analyzer/model/tasks.h"
#include "analyzer/model/wording.h"

namespace gputrace {
namespace {

using Link = Dependency::Link;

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

// Such locks do not say who has them. It is whoever is inside that function and has got past the lock. All
// initializers run inside one function of libc's, so there it is one of several.
std::vector<ThreadId> find_insiders(const Run& run, const Crews& crews, ThreadId waiter) {
    const Sighting& own = *run[waiter].sighting;
    const Frame* function = guarded_function(run[own.stack]);
    const bool is_once = is_in_once(run[own.stack]);
    // Unnamed, it could also be the inside of a condition's or a semaphore's wait, which nobody holds.
    if (function == nullptr ||
        (function->function.empty() && !is_once && !has_function(run[own.stack], {"lll_lock_wait_private"})))
        return {};
    std::vector<ThreadId> insiders;
    for (const ThreadId id : crews.of(run[waiter].process)) {
        const std::optional<Sighting>& other = run[id].sighting;
        if (!other) continue;
        const auto visits = std::ranges::count_if(run[stack_now(run[id])].frames, [&](const Frame& frame) {
            return are_one_function(frame, *function);
        });
        const bool waits_too = other->awaited == Awaited::futex &&
                               (other->address == own.address || (is_once && is_in_once(run[other->stack])));
        if (visits > (waits_too ? 1 : 0)) insiders.push_back(id);
    }
    // A signal handler has come back into libc.
    if (insiders.empty() && is_in_libc(*function) &&
        has_function(run[own.stack], {"lll_lock_wait_private"})) {
        const std::vector<Frame>& frames = run[own.stack].frames;
        const auto handler = std::ranges::find(frames, "__restore_rt", &Frame::function);
        if (handler != frames.end() && handler + 1 != frames.end() && is_in_libc(handler[1])) return {waiter};
    }
    if (insiders.size() <= 1) return insiders;
    std::erase(insiders, waiter);
    return is_once ? insiders : std::vector<ThreadId>{};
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

bool is_recorded_in_full(const Wait& wait) {
    return wait.kind != WaitKind::call && wait.kind != WaitKind::device && wait.kind != WaitKind::fork;
}

// The recorded wait is only the latest of many.
void drop_timeout(Thread& thread) {
    Sighting& seen = *thread.sighting;
    if (!seen.repeats_its_wait || !is_seen_stuck(thread) || seen.activity == Activity::stopped ||
        polls_children(seen))
        return;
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
    const auto on = [&](std::vector<ThreadId> threads, bool needs_only_one,
                        Link link = Link::lock) -> std::optional<Dependency> {
        if (threads.empty()) return std::nullopt;
        return Dependency{id, std::move(threads), needs_only_one, wording::wait(run, thread), link};
    };
    if (waits_for_import_lock(run, thread)) return on(find_importers(run, crews, id), true);
    if (!thread.wait || is_recorded_in_full(*thread.wait)) return std::nullopt;
    if (waits_for_callbacks(thread)) {
        std::vector<ThreadId> callbacks = crews.of(thread.process);
        std::erase_if(callbacks, [&](ThreadId other) {
            return other == id || !runs_host_callback(run[stack_now(run[other])]);
        });
        if (std::optional<Dependency> found = on(callbacks, false, Link::callback)) {
            found->why += ", behind a host callback";
            return found;
        }
    }
    if (!thread.sighting) return std::nullopt;
    const Sighting& seen = *thread.sighting;
    if (seen.is_lasting && polls_children(seen)) return on(crews.children_of(thread.process), true);
    if (is_seen_stuck(thread) && awaits_joblib(run[seen.stack]))
        return on(workers_of_joblib(run, crews, id), true, Link::task);
    if (is_seen_stuck(thread) && seen.awaited == Awaited::file_lock) return on(crews.at_other_end(id), false);
    if (seen.activity != Activity::blocked || seen.is_timed) return std::nullopt;
    if (only_awaits_subprocesses(run, crews, id)) return on(crews.children_of(thread.process), true);
    if (seen.awaited == Awaited::futex) {
        const std::vector<ThreadId> owners =
            seen.owner ? std::vector{*seen.owner} : find_insiders(run, crews, id);
        return on(owners, owners.size() > 1);
    }
    return seen.is_lasting ? on(crews.at_other_end(id), true) : std::nullopt;
}

}  // namespace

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
