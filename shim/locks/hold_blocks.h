// The blocks that holds are kept in, and what becomes of them at a fork or when their thread ends.
//
// Each block exists twice: in private memory, which a fork snapshots, and in the file. A thread adds to
// its own blocks only. Any thread may clear an entry, since a lock can be released by a thread that did
// not take it; so entries never move, and a free one has address 0.
#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <iterator>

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

    bool is_empty() {
        for (unsigned slot = 0; slot < kHolds; ++slot) {
            if (address_at(slot) != 0) return false;
        }
        return true;
    }

    // acquire: pairs with set_state.
    format::HolderState state() { return std::atomic_ref(own.state).load(std::memory_order_acquire); }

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

struct HoldOwner {
    format::ThreadSerial serial;
    int32_t tid;
};

// An empty one, or null.
[[gnu::cold]] HoldBlock* new_hold_block(HoldOwner owner);

// For an empty one that is on no thread's list.
void recycle(HoldBlock& block);

// Its thread has ended. What it still holds becomes orphans.
void bequeath(HoldBlock& block, format::Ticks time);

// In a forked child: the blocks of the thread that was `forker` pass to `survivor`, less their shared locks.
// Those of the other threads become orphans.
void restart_hold_blocks_after_fork(format::ThreadSerial forker, HoldOwner survivor);

}  // namespace gputrace::shim
