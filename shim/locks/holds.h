// Which locks one thread holds.
//
// A thread adds to its first block, and puts another in front when that is full. The older ones are searched
// only for an address that their filter has, so that a thread with thousands of locks is as quick as any.
#pragma once

#include <cstdint>

#include "shim/containers/address_filter.h"
#include "shim/locks/hold_blocks.h"

namespace gputrace::shim {

// One thread's holds. All zeros is its initial state.
class Holds {
public:
    struct Added {
        HoldBlock* block;  // null if the hold was not stored
        bool is_nested;    // the thread holds other locks, and did not hold this one
    };

    void begin_thread(format::ThreadSerial serial, int32_t tid);

    // What the thread still holds becomes orphans.
    void end_thread(format::Ticks time);

    // In a forked child: this thread keeps its private locks, and those of the other threads
    // become orphans. Shared locks are still the parent's.
    void restart_after_fork(format::ThreadSerial serial, int32_t tid);

    [[gnu::always_inline]] void set_in_flight(const format::LockUse& lock) {
        if (first_ == nullptr) [[unlikely]] {
            if ((first_ = new_hold_block(owner_)) == nullptr) return;
        }
        HoldBlock::write(first_->in_flight, lock);
        if (is_shared(lock.id)) [[unlikely]] {
            withdraw(first_->mirror->in_flight.address);
            HoldBlock::write(first_->mirror->in_flight, lock);
        }
    }

    void clear_in_flight() {
        if (first_ == nullptr) return;
        if (is_shared(first_->in_flight.id)) [[unlikely]] {
            commit(first_->mirror->in_flight.address, 0);
        }
        commit(first_->in_flight.address, 0);
    }

    [[gnu::always_inline]] Added add(const format::Hold& hold) {
        if (__builtin_expect(!has_none(hold.lock.address), 0)) {
            return add_among_others(format::Hold(hold));
        }
        add_only(hold);
        return {first_, false};
    }

    // Whether add_only() will do for the lock at `address`.
    bool has_none(uint64_t address) const {
        return __builtin_expect(first_ != nullptr, 1) &&
               (first_->top | reinterpret_cast<uintptr_t>(first_->next) |
                orphan_count(address).load(std::memory_order_relaxed)) == 0;
    }

    [[gnu::always_inline]] void add_only(const format::Hold& hold) {
        first_->top = 1;
        first_->put(0, hold);
    }

    // remove() for the usual case, in which `lock` is private, was taken last, and is held once.
    [[gnu::always_inline]] bool remove_latest(uint64_t address, format::LockId id = format::LockId::none) {
        HoldBlock* block = first_;
        if (block == nullptr || block->top == 0 || is_shared(id)) return false;
        const unsigned slot = block->top - 1;
        const format::LockUse& held = block->own.holds[slot].lock;
        if (block->address_at(slot) != address || held.id != id || block->depths[slot] != 0) return false;
        HoldBlock::copy(block->in_flight, held);
        erase(*block, slot);
        return true;
    }

    // Undoes one acquisition, and gives its hold. False if this thread does not hold `lock`.
    bool remove(const format::LockUse& lock, format::Hold& removed) {
        const auto [block, slot] = find(lock);
        if (block == nullptr) return false;
        removed = block->own.holds[slot];
        if (block->depths[slot] != 0) {
            --block->depths[slot];
        } else {
            set_in_flight(removed.lock);
            erase(*block, slot);
        }
        return true;
    }

    bool has(const format::LockUse& lock) { return find(lock).block != nullptr; }

    // Whether one has ever had to make way, so that the thread may hold more than is on record.
    bool are_incomplete() const { return are_incomplete_; }

    // For the block in which a lock's latest taker put a hold that is no longer there.
    bool may_have_dropped_one_from(HoldBlock* block) const;

    bool may_hold_any() const { return first_ != nullptr && (first_->top != 0 || first_->next != nullptr); }

    // Drops the holds for which `drop` returns true, those of the newest block first, until `is_enough`.
    template <class Drop, class IsEnough>
    void drop_if(Drop drop, IsEnough is_enough) {
        for (HoldBlock* block = first_; block != nullptr && !is_enough(); block = older_than(*block))
            drop_from(*block, drop);
    }

    template <class Drop>
    void drop_if(Drop drop) {
        drop_if(drop, [] { return false; });
    }

    // The same, of those in [begin, end).
    template <class Drop>
    void drop_within(uint64_t begin, uint64_t end, Drop drop) {
        if (first_ == nullptr) return;
        const auto is_to_go = [&](const format::LockUse& held) {
            return held.address >= begin && held.address < end && drop(held);
        };
        if (first_->next != nullptr && older_may_have(begin, end)) return drop_if(is_to_go);
        drop_from(*first_, is_to_go);
    }

private:
    [[gnu::always_inline]] static void erase(HoldBlock& block, unsigned slot) {
        withdraw(block.mirror->holds[slot].lock.address);
        commit(block.own.holds[slot].lock.address, 0);
        unsigned top = block.top == slot + 1 ? slot : block.top;
        // acquire, in address_at: pairs with take_away, which is done with the mirror by then.
        while (top > 0 && block.address_at(top - 1) == 0) --top;
        block.top = top;
    }

    template <class Drop>
    static void drop_from(HoldBlock& block, Drop& drop) {
        for (unsigned slot = 0; slot < block.top; ++slot) {
            if (block.address_at(slot) != 0 && drop(block.own.holds[slot].lock)) erase(block, slot);
        }
    }

    PlaceOfHold find(const format::LockUse& lock) {
        if (first_ == nullptr) return {};
        const unsigned slot = first_->slot_of(lock);
        if (slot != HoldBlock::kHolds) return {first_, slot};
        return first_->next != nullptr ? find_among_older(lock) : PlaceOfHold{};
    }

    // The next that holds anything. Those on the way are given back.
    static HoldBlock* older_than(HoldBlock& block) {
        return block.next != nullptr ? skip_empty_blocks(block) : nullptr;
    }

    static HoldBlock* skip_empty_blocks(HoldBlock& block);
    PlaceOfHold find_among_older(const format::LockUse& lock);
    bool older_may_have(uint64_t begin, uint64_t end);
    void rebuild_filter();
    Added add_among_others(const format::Hold& hold);
    HoldBlock* block_with_room();
    HoldBlock* evict();
    void put_first(HoldBlock& block);

    HoldBlock* first_;
    HoldOwner owner_;
    bool are_incomplete_;
    uint8_t searches_;       // of the older blocks
    AddressFilter* filter_;  // of the older blocks, unless there was no memory. The lane keeps it.
};

}  // namespace gputrace::shim
