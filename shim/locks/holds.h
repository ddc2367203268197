// Which thread holds which locks.
//
// Each block exists twice: in private memory, which a fork snapshots, and in the file. A thread adds to
// its own blocks only. Any thread may clear an entry, since a lock can be released by a thread that did
// not take it; so entries never move, and a free one has address 0.
//
// A thread adds to its first block, and puts another in front when that is full. The older ones are searched
// only for an address that their filter has, so that a thread with thousands of locks is as quick as any.
#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <iterator>

#include "shim/containers/address_filter.h"
#include "shim/file/trace_file.h"
#include "shim/format/records.h"

namespace gputrace::shim {

struct HoldBlock {
    static constexpr unsigned kHolds = format::HoldBlock::kHolds;

    format::HoldBlock* mirror;
    HoldBlock* next;  // of the same thread
    uint32_t index;
    uint32_t top;  // entries from here up are free
    // A lock that the thread is taking or releasing. A fork can catch it on either side of the real
    // call, and mostly does: the thread stops at its first write to a page that is being shared.
    format::LockUse in_flight;
    uint32_t depths[kHolds];  // recursive acquisitions beyond the first
    format::HoldBlock own;

    // acquire: pairs with the commit in put, for threads that look through others' blocks.
    uint64_t address_at(unsigned slot) {
        return std::atomic_ref(own.holds[slot].lock.address).load(std::memory_order_acquire);
    }

    bool has_at(unsigned slot, const format::LockUse& lock) {
        return address_at(slot) == lock.address && own.holds[slot].lock.id == lock.id;
    }

    // Of `lock`, or kHolds. Only for the thread that has the block.
    unsigned slot_of(const format::LockUse& lock) {
        for (unsigned slot = top; slot-- > 0;) {
            if (has_at(slot, lock)) return slot;
        }
        return kHolds;
    }

    [[gnu::always_inline]] void put(unsigned slot, const format::Hold& hold) {
        depths[slot] = 0;
        own.holds[slot].since = mirror->holds[slot].since = hold.since;
        write(own.holds[slot].lock, hold.lock);
        write(mirror->holds[slot].lock, hold.lock);
    }

    // Another thread's way to clear the entry for `lock`. False if there is none.
    bool take_away(const format::LockUse& lock);

    // In whole words: a wide load of narrow stores stalls the processor.
    [[gnu::always_inline]] static void write(format::LockUse& target, const format::LockUse& lock) {
        const uint64_t rest = uint64_t(lock.stack) | uint64_t(lock.kind) << 32 | uint64_t(lock.mode) << 40 |
                              uint64_t(lock.flags) << 48;
        target.id = lock.id;
        __builtin_memcpy(reinterpret_cast<char*>(&target) + offsetof(format::LockUse, stack), &rest,
                         sizeof rest);
        commit(target.address, lock.address);
    }

    // The same from one that is in memory already.
    [[gnu::always_inline]] static void copy(format::LockUse& target, const format::LockUse& lock) {
        target.id = lock.id;
        __builtin_memcpy(reinterpret_cast<char*>(&target) + offsetof(format::LockUse, stack),
                         reinterpret_cast<const char*>(&lock) + offsetof(format::LockUse, stack),
                         sizeof(uint64_t));
        commit(target.address, lock.address);
    }
};

struct PlaceOfHold {
    HoldBlock* block;  // null if there is no hold
    unsigned slot;
};

// How many holds whose thread is gone (it ended, or a fork left it behind) hash to each counter.
inline std::atomic<uint16_t> orphan_counts[4096];

inline std::atomic<uint16_t>& orphan_count(uint64_t address) {
    return orphan_counts[(address >> 3 ^ address >> 15) % std::size(orphan_counts)];
}

// `lock` has just been taken, so orphans that would have prevented that are out of date.
[[gnu::cold]] void clear_contradicted_orphans(const format::LockUse& lock);

// `lock` is being released by a thread that does not hold it.
[[gnu::cold]] void clear_foreign_hold(const format::LockUse& lock);

// An unused one in the file, or null.
format::HoldBlock* append_hold_record();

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
            if ((first_ = new_block()) == nullptr) return;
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
    [[gnu::cold]] HoldBlock* new_block();
    void label(HoldBlock& block) const;

    HoldBlock* first_;
    format::ThreadSerial serial_;
    int32_t tid_;
    bool are_incomplete_;
    uint8_t searches_;       // of the older blocks
    AddressFilter* filter_;  // of the older blocks, unless there was no memory. The lane keeps it.
};

}  // namespace gputrace::shim
