#include "shim/locks/closed_holds.h"

#include "shim/host/quiet_call.h"

namespace gputrace::shim {
namespace {

// Each is in the file alone, since a fork passes on no shared lock, and has one hold.
struct Place {
    std::atomic<bool> is_in_use;               // acquire and release: guards the block
    std::atomic<format::LockId> id;            // of the hold, if there is one
    std::atomic<format::ThreadSerial> thread;  // likewise
    format::HoldBlock* block;
};

constinit Place places[16]{};
constinit std::atomic<uint32_t> turns{};

Place& next_place() {
    const uint32_t turn = turns++;
    for (Place& place : places) {
        if (place.id.load() == format::LockId::none && !place.is_in_use.load()) return place;
    }
    return places[turn % std::size(places)];
}

template <class Work>
bool try_with(Place& place, Work work) {
    if (place.is_in_use.exchange(true, std::memory_order_acquire)) return false;
    const bool result = work(place);
    place.is_in_use.store(false, std::memory_order_release);
    return result;
}

}  // namespace

void set_hold_aside(HoldBlock& holder, const format::LockUse& lock) {
    const QuietCall busy(GPUTRACE_THIS_FRAME);
    unsigned slot = 0;
    while (slot < HoldBlock::kHolds && !holder.has_at(slot, lock)) ++slot;
    if (!busy || slot == HoldBlock::kHolds) return;
    const bool is_copied = try_with(next_place(), [&](Place& place) {
        if (place.block == nullptr) place.block = append_hold_record();
        format::HoldBlock* block = place.block;
        if (block == nullptr) return false;
        if (place.id.load() != format::LockId::none) count_loss(format::Loss::closed_holds);
        withdraw(block->state);
        block->thread = holder.own.thread;
        block->image = holder.own.image;
        block->pid = holder.own.pid;
        block->tid = holder.own.tid;
        block->holds[0] = holder.own.holds[slot];
        // acquire: pairs with set_state in holds.cpp, which follows the time of the end.
        const format::HolderState state = std::atomic_ref(holder.own.state).load(std::memory_order_acquire);
        block->ended = state == format::HolderState::exited ? holder.own.ended : 0;
        commit(block->state, state);
        place.thread.store(block->thread);
        place.id.store(lock.id);
        return true;
    });
    if (is_copied) holder.take_away(lock);
}

format::ThreadSerial drop_closed_hold(format::LockId id) {
    format::ThreadSerial holder = format::ThreadSerial::none;
    if (!is_shared(id) || turns.load() == 0) return holder;
    const auto drop = [&](Place& place) {
        if (place.id.load() != id) return false;
        holder = place.thread.exchange(format::ThreadSerial::none);
        place.id.store(format::LockId::none);
        withdraw(place.block->state);
        return true;
    };
    for (Place& place : places) {
        if (place.id.load() == id) try_with(place, drop);
    }
    return holder;
}

void end_closed_holds(format::ThreadSerial thread, format::Ticks time) {
    const auto end = [&](Place& place) {
        if (place.thread.load() != thread) return false;
        place.block->ended = time;
        commit(place.block->state, format::HolderState::exited);
        return true;
    };
    for (Place& place : places) {
        if (place.thread.load() == thread) try_with(place, end);
    }
}

void restart_closed_holds_after_fork() {
    if (turns.load() == 0) return;
    turns.store(0);
    for (Place& place : places) {
        place.id.store(format::LockId::none);
        place.thread.store(format::ThreadSerial::none);
        place.block = nullptr;
        place.is_in_use.store(false);
    }
}

}  // namespace gputrace::shim
