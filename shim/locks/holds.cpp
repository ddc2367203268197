#include "shim/locks/holds.h"

#include <algorithm>
#include <utility>

#include "shim/containers/pool.h"
#include "shim/file/clock.h"
#include "shim/locks/least_useful_hold.h"

namespace gputrace::shim {
namespace {

// It bounds the searches that the filter does not spare.
constexpr unsigned kMostBlocksPerThread = 150;

constinit Pool<AddressFilter, 1 << 14> filters{};

// Or kHolds.
unsigned first_free_slot(HoldBlock& block) {
    unsigned slot = 0;
    while (slot < HoldBlock::kHolds && block.address_at(slot) != 0) ++slot;
    return slot;
}

unsigned count_free_slots(HoldBlock& block) {
    unsigned count = 0;
    for (unsigned slot = 0; slot < HoldBlock::kHolds; ++slot) count += block.address_at(slot) == 0 ? 1 : 0;
    return count;
}

}  // namespace

void Holds::begin_thread(format::ThreadSerial serial, int32_t tid) {
    // The lane's previous thread may have taken a block after its end was recorded.
    end_thread(now());
    owner_ = {serial, tid};
    are_incomplete_ = false;
}

void Holds::end_thread(format::Ticks time) {
    while (HoldBlock* block = first_) {
        first_ = block->next;
        bequeath(*block, time);
    }
}

void Holds::restart_after_fork(format::ThreadSerial serial, int32_t tid) {
    const HoldOwner forker = std::exchange(owner_, {serial, tid});
    restart_hold_blocks_after_fork(forker.serial, owner_);
}

bool Holds::may_have_dropped_one_from(HoldBlock* block) const {
    if (!are_incomplete_ || block == nullptr) return false;
    if (block->state() == format::HolderState::unused) return true;
    // relaxed: only this thread writes its own serial.
    return std::atomic_ref(block->own.thread).load(std::memory_order_relaxed) == owner_.serial;
}

HoldBlock* Holds::skip_empty_blocks(HoldBlock& block) {
    while (block.next != nullptr && block.next->is_empty()) {
        HoldBlock& empty = *block.next;
        commit(block.next, empty.next);
        recycle(empty);
    }
    return block.next;
}

void Holds::rebuild_filter() {
    // A signal handler can leave by longjmp at any point, and half a filter must not be believed.
    AddressFilter* filter = filter_;
    if (filter == nullptr) {
        const uint32_t index = filters.add();
        if (index == 0) return;
        filter = &filters[index];
    }
    withdraw(filter_);
    filter->clear();
    for (HoldBlock* block = older_than(*first_); block != nullptr; block = older_than(*block)) {
        for (unsigned slot = 0; slot < block->top; ++slot) {
            if (const uint64_t address = block->address_at(slot)) filter->add(address);
        }
    }
    commit(filter_, filter);
}

bool Holds::older_may_have(uint64_t begin, uint64_t end) {
    constexpr unsigned kSearchesPerRebuild = 32;
    if (older_than(*first_) == nullptr || (filter_ != nullptr && !filter_->may_have_any(begin, end)))
        return false;
    // It still has the locks that have been released since it was built.
    if (++searches_ % kSearchesPerRebuild == 0) rebuild_filter();
    return true;
}

PlaceOfHold Holds::find_among_older(const format::LockUse& lock) {
    if (!older_may_have(lock.address, lock.address + 1)) return {};
    for (HoldBlock* block = older_than(*first_); block != nullptr; block = older_than(*block)) {
        if (const unsigned slot = block->slot_of(lock); slot != HoldBlock::kHolds) return {block, slot};
    }
    return {};
}

// With it go those of its block that came from the same place, or a leak would cost a search for each lock.
HoldBlock* Holds::evict() {
    are_incomplete_ = true;
    const PlaceOfHold victim = least_useful_hold([&](auto visit) {
        for (HoldBlock* block = first_; block != nullptr; block = block->next) visit(*block);
    });
    if (victim.block == nullptr) return nullptr;
    const format::StackId site = victim.block->own.holds[victim.slot].lock.stack;
    const auto is_of_that_site = [&](const format::LockUse& held) {
        if (held.stack == site) count_loss(format::Loss::holds);
        return held.stack == site;
    };
    drop_from(*victim.block, is_of_that_site);
    return victim.block;
}

// One of the thread's, or a new one. Blocks that are nearly full would have it change blocks all the time.
HoldBlock* Holds::block_with_room() {
    HoldBlock* roomiest = nullptr;
    unsigned most = 0;
    unsigned count = 0;
    for (HoldBlock* block = first_; block != nullptr; block = block->next, ++count) {
        if (const unsigned room = count_free_slots(*block); room > most) {
            roomiest = block;
            most = room;
        }
    }
    if (most >= HoldBlock::kHolds / 2) return roomiest;
    if (HoldBlock* fresh = count < kMostBlocksPerThread ? new_hold_block(owner_) : nullptr) return fresh;
    return roomiest != nullptr ? roomiest : evict();
}

// With what is in flight, which only the first block has.
void Holds::put_first(HoldBlock& block) {
    HoldBlock* const former = first_;
    if (former == &block) return;
    if (former == nullptr) return commit(first_, &block);
    for (unsigned slot = 0; filter_ != nullptr && slot < HoldBlock::kHolds; ++slot)
        filter_->add(former->address_at(slot));
    HoldBlock* newer = former;
    while (newer->next != nullptr && newer->next != &block) newer = newer->next;
    // Nothing may come between these three: a handler that leaves by longjmp would strand its holds.
    if (newer->next == &block) commit(newer->next, block.next);
    block.next = former;
    commit(first_, &block);
    if (former->in_flight.address != 0) set_in_flight(former->in_flight);
    commit(former->mirror->in_flight.address, 0);
    commit(former->in_flight.address, 0);
    if (filter_ == nullptr) rebuild_filter();
}

Holds::Added Holds::add_among_others(const format::Hold& hold) {
    if (orphan_count(hold.lock.address).load(std::memory_order_relaxed) != 0)
        clear_contradicted_orphans(hold.lock);
    if (const auto [block, slot] = find(hold.lock); block != nullptr) {
        // Otherwise the earlier hold ended unseen: the lock was overwritten with a fresh one.
        const bool can_nest =
            (hold.lock.flags & format::kRecursive) != 0 || hold.lock.mode == format::LockMode::read;
        can_nest ? void(++block->depths[slot]) : block->put(slot, hold);
        return {block, false};
    }
    const bool is_nested = first_ != nullptr && (first_->next != nullptr || !first_->is_empty());
    unsigned slot = first_ != nullptr ? first_free_slot(*first_) : HoldBlock::kHolds;
    if (slot == HoldBlock::kHolds) {
        HoldBlock* roomy = block_with_room();
        if (roomy == nullptr) {
            count_loss(format::Loss::holds);
            return {nullptr, false};
        }
        put_first(*roomy);
        slot = first_free_slot(*first_);
    }
    first_->top = std::max(first_->top, slot + 1);
    first_->put(slot, hold);
    return {first_, is_nested};
}

}  // namespace gputrace::shim
