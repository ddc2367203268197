// The waits that have no holder, and the signals that have ended them before.
#include <pthread.h>

#include <algorithm>

#include "analyzer/model/main_line.h"
#include "analyzer/model/stack_kinds.h"
#include "analyzer/model/wording.h"

namespace gputrace {

using format::SignalKind;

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
    const bool is_shared = thread.wait->kind == WaitKind::lock && thread.wait->lock.id.is_shared();
    for (auto [entry, end] = signals_.equal_range(object); entry != end; ++entry) {
        const Signal* signal = entry->second;
        if (signal->thread == waiter || signal->kind == SignalKind::checked ||
            (signal->stack.process != thread.process && !is_shared && !came_in_the_gap(waiter, *signal)))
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

// Between the waiter's check and its wait, at a condition variable whose mutex is shared. At any other time,
// another process may have had another variable at that address, and those outside the job can signal too.
bool MainLine::came_in_the_gap(ThreadId waiter, const Signal& signal) const {
    const Wait& wait = *run_[waiter].wait;
    if (wait.kind != WaitKind::condition || !wait.lock.id.is_shared() || signal.time > wait.since)
        return false;
    const auto [begin, end] = signals_.equal_range(signal.object);
    return std::any_of(begin, end, [&](const auto& entry) {
        const Signal& check = *entry.second;
        return check.kind == SignalKind::checked && check.thread == waiter && check.time < signal.time;
    });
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

}  // namespace gputrace
