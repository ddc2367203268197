#include "analyzer/model/hand_over.h"

#include <algorithm>

#include "analyzer/model/lock_source.h"
#include "analyzer/model/stack_kinds.h"

namespace gputrace {
namespace {

// The locks inside queues and conditions are released by whoever takes them.
bool is_taken_by_the_program(const Stack& stack) {
    const auto python = std::ranges::find_if(stack.frames, &Frame::is_python);
    return python == stack.frames.end() || !python->is_in_library();
}

// One that dies has handed nothing over.
bool has_ended_well(const Run& run, const Hold& hold) {
    return (hold.state == HolderState::exited || run[hold.process].ending.is_clean()) &&
           std::ranges::none_of(
               run.exceptions, [&](const Exception& exception) { return run.is_of_holder(exception, hold); });
}

// A holder that waits for another lock is taken at its word, or no cycle of semaphores would be found.
bool awaits_others(const Run& run, const Hold& hold, const Thread& waiter) {
    const Thread& holder = run[*hold.holder];
    const bool is_alive =
        holder.sighting || holder.process == waiter.process || !run[holder.process].ending.is_over();
    return is_alive && holder.wait &&
           (holder.wait->kind == WaitKind::thread || holder.wait->kind == WaitKind::child ||
            holder.wait->lock.id == hold.lock.id);
}

// The threads of the children that it waits for, or reads from.
std::vector<ThreadId> awaited_children(const Run& run, const Crews& crews, ThreadId id) {
    const Sighting& seen = *run[id].sighting;
    std::vector<ThreadId> threads;
    for (const ThreadId child : crews.children_of(run[id].process)) {
        const Process& process = run[run[child].process];
        const bool is_awaited =
            seen.awaited == Awaited::child
                ? seen.address == 0 || seen.address == uint64_t(process.pid)
                : polls_children(seen) || std::ranges::count(seen.peers, run[child].process) != 0;
        if (is_awaited) std::ranges::copy(crews.of(run[child].process), std::back_inserter(threads));
    }
    return threads;
}

bool will_go_on(const Run& run, const Crews& crews, ThreadId id, Time since, int generations) {
    if (may_act(run, id)) return !is_heartbeat(run, id, since);
    return generations != 0 && std::ranges::any_of(awaited_children(run, crews, id), [&](ThreadId child) {
               return will_go_on(run, crews, child, since, generations - 1);
           });
}

// The first reader takes a lock for all of them, and the last releases it.
bool is_the_holder_s_fellow(const Run& run, const Thread& thread, const Hold& hold) {
    const std::string task = task_in(run[hold.lock.stack]);
    const Stack& now = run[stack_now(thread)];
    return hold.state == HolderState::exited && !hold.is_meant_to_be_released && !task.empty() &&
           task == task_in(now) && may_yet_release(now);
}

bool is_free(const Run& run, const Crews& crews, ThreadId id, const Hold& hold, const Thread& waiter) {
    const Thread& thread = run[id];
    // Any job may have a thread that waits for a server of its own.
    if (thread.sighting)
        return will_go_on(run, crews, id, waiter.wait->since, was_started_under(run, thread, hold) ? 4 : 0);
    const Ending& ending = run[thread.process].ending;
    const bool has_left = thread.process != waiter.process && ending.kind == Ending::Kind::exited;
    return !run.stall && !has_left &&
           (!thread.wait || thread.wait->is_timed || thread.wait->kind == WaitKind::device);
}

}  // namespace

bool was_started_under(const Run& run, const Thread& thread, const Hold& hold) {
    return may_be_signal(hold.lock.kind) && thread.creator == hold.holder && thread.created > hold.since &&
           is_still_inside(run[hold.lock.stack], run[thread.creation_stack]);
}

bool may_have_been_handed_over(const Run& run, const Crews& crews, const Hold& hold, ThreadId waiter) {
    if (!may_be_signal(hold.lock.kind) || hold.lock.has(format::kRecursive) || !hold.holder ||
        hold.state == HolderState::left_behind_by_fork || !is_taken_by_the_program(run[hold.lock.stack]))
        return false;
    if (!has_ended_well(run, hold) && !awaits_others(run, hold, run[waiter])) return false;
    const bool is_known_as_lock = hold.lock.has(format::kUsedAsLock) || hold.is_meant_to_be_released;
    const auto could_release = [&](ThreadId id) {
        return id != waiter && id != hold.holder && is_free(run, crews, id, hold, run[waiter]) &&
               (was_started_under(run, run[id], hold) ||
                ((!is_known_as_lock || is_the_holder_s_fellow(run, run[id], hold)) &&
                 !idles_for_ever(run, id, run[waiter].wait->since)));
    };
    if (!hold.lock.id.is_shared()) return std::ranges::any_of(crews.of(hold.process), could_release);
    for (size_t i = 0; i < run.processes.size(); ++i) {
        if (run.processes[i].host == run[hold.process].host &&
            std::ranges::any_of(crews.of(ProcessId(i)), could_release))
            return true;
    }
    return false;
}

}  // namespace gputrace
