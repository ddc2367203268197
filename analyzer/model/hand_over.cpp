#include "analyzer/model/hand_over.h"

#include <algorithm>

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
           std::ranges::none_of(run.exceptions, [&](const Exception& exception) {
               return exception.stack.process == hold.holder_process && exception.tid == hold.tid;
           });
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

bool is_free(const Run& run, ThreadId id, const Thread& waiter) {
    const Thread& thread = run[id];
    if (thread.sighting) return may_act(run, id) && !is_heartbeat(run, id, waiter.wait->since);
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
        return id != waiter && id != hold.holder && is_free(run, id, run[waiter]) &&
               (was_started_under(run, run[id], hold) ||
                (!is_known_as_lock && !idles_for_ever(run, id, run[waiter].wait->since)));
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
