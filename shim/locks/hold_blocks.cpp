#include "shim/locks/hold_blocks.h"

#include <algorithm>

#include "shim/containers/free_list.h"
#include "shim/containers/pool.h"
#include "shim/file/clock.h"
#include "shim/file/mapped_table.h"
#include "shim/locks/least_useful_hold.h"

namespace gputrace::shim {
namespace {

using format::HolderState;

constexpr uint32_t kMostBlocks = 1 << 17;
constexpr int kMostOrphanedBlocks = 2048;  // they are searched one by one

constinit Pool<HoldBlock, kMostBlocks> blocks{};
constinit FreeList<kMostBlocks> spare_blocks{};
constinit std::atomic<int> orphaned_blocks{};

bool is_orphaned(HolderState state) {
    return state == HolderState::exited || state == HolderState::left_behind_by_fork;
}

void set_state(HoldBlock& block, HolderState state) {
    block.mirror->thread = block.own.thread;
    block.mirror->image = block.own.image;
    block.mirror->pid = block.own.pid;
    block.mirror->tid = block.own.tid;
    block.mirror->ended = block.own.ended;
    commit(block.mirror->state, state);
    commit(block.own.state, state);
}

// With no room in the file the block is its own mirror, and still serves the lock-order graph.
void give_mirror(HoldBlock& block) {
    format::HoldBlock* stored = append_hold_record();
    if (stored == nullptr) count_loss(format::Loss::holds);
    block.mirror = stored != nullptr ? stored : &block.own;
}

void orphan(HoldBlock& block, HolderState state) {
    for (unsigned slot = 0; slot < HoldBlock::kHolds; ++slot) {
        if (const uint64_t address = block.address_at(slot)) orphan_count(address).fetch_add(1);
    }
    orphaned_blocks.fetch_add(1);
    set_state(block, state);
}

// True if it was empty.
bool recycle_if_empty(HoldBlock& orphaned, HolderState state) {
    if (!orphaned.is_empty()) return false;
    if (std::atomic_ref(orphaned.own.state).compare_exchange_strong(state, HolderState::unused)) {
        orphaned_blocks.fetch_sub(1);
        recycle(orphaned);
    }
    return true;
}

bool clear_entry(HoldBlock& block, unsigned slot, uint64_t address) {
    const HolderState state = block.state();
    // The mirror first: once its own entry is free, the owner may use both again.
    uint64_t expected = address;
    if (block.mirror != &block.own)
        std::atomic_ref(block.mirror->holds[slot].lock.address).compare_exchange_strong(expected, 0);
    expected = address;
    if (!std::atomic_ref(block.own.holds[slot].lock.address).compare_exchange_strong(expected, 0))
        return false;
    if (!is_orphaned(state)) return true;
    orphan_count(address).fetch_sub(1);
    recycle_if_empty(block, state);
    return true;
}

void drop_least_useful_orphan() {
    const PlaceOfHold victim = least_useful_hold([](auto visit) {
        blocks.for_each([&](HoldBlock& block) {
            // An empty one had its last lock released just as its thread ended.
            const HolderState state = block.state();
            if (is_orphaned(state) && !recycle_if_empty(block, state)) visit(block);
        });
    });
    for (unsigned slot = 0; victim.block != nullptr && slot < HoldBlock::kHolds; ++slot) {
        // In this order: another thread may have emptied the block meanwhile, and a third be using it.
        const uint64_t address = victim.block->address_at(slot);
        if (address != 0 && is_orphaned(victim.block->state()) && clear_entry(*victim.block, slot, address))
            count_loss(format::Loss::holds);
    }
}

void keep_in_flight_lock(HoldBlock& block) {
    format::Hold hold{block.in_flight, now()};
    hold.lock.flags |= format::kUnconfirmed;
    unsigned free_slot = HoldBlock::kHolds;
    for (unsigned slot = HoldBlock::kHolds; slot-- > 0;) {
        if (block.has_at(slot, hold.lock)) return;
        if (block.address_at(slot) == 0) free_slot = slot;
    }
    if (hold.lock.address != 0 && free_slot != HoldBlock::kHolds) block.own.holds[free_slot] = hold;
}

void drop_shared_locks(HoldBlock& block) {
    for (format::Hold& hold : block.own.holds) {
        if (is_shared(hold.lock.id)) hold.lock.address = 0;
    }
}

void mirror_afresh(HoldBlock& block) {
    give_mirror(block);
    std::copy(std::begin(block.own.holds), std::end(block.own.holds), block.mirror->holds);
}

void label(HoldBlock& block, HoldOwner owner) {
    commit(block.own.thread, owner.serial);
    block.own.image = file_header().image;
    block.own.pid = file_header().pid;
    block.own.tid = owner.tid;
    block.own.ended = 0;
    set_state(block, HolderState::running);
}

}  // namespace

void recycle(HoldBlock& block) {
    set_state(block, HolderState::unused);
    for (unsigned slot = 0; slot < HoldBlock::kHolds; ++slot) {
        commit(block.mirror->holds[slot].lock.address, 0);
        commit(block.own.holds[slot].lock.address, 0);
    }
    spare_blocks.push(block.index);
}

void bequeath(HoldBlock& block, format::Ticks time) {
    block.own.ended = time;
    if (block.is_empty()) return recycle(block);
    orphan(block, HolderState::exited);
    // Twice, to make up for threads that chose the same one.
    for (int round = 0; round < 2 && orphaned_blocks.load() > kMostOrphanedBlocks; ++round)
        drop_least_useful_orphan();
}

format::HoldBlock* append_hold_record() {
    return append_record<format::HoldBlock>(format::Table::holds, kMostBlocks).record;
}

bool HoldBlock::take_away(const format::LockUse& lock) {
    for (unsigned slot = 0; slot < kHolds; ++slot) {
        if (has_at(slot, lock) && clear_entry(*this, slot, lock.address)) return true;
    }
    return false;
}

void clear_contradicted_orphans(const format::LockUse& lock) {
    blocks.for_each([&](HoldBlock& block) {
        if (!is_orphaned(block.state())) return;
        for (unsigned slot = 0; slot < HoldBlock::kHolds; ++slot) {
            if (block.address_at(slot) != lock.address) continue;
            const format::LockUse& held = block.own.holds[slot].lock;
            const bool both_read = lock.mode == format::LockMode::read && held.mode == format::LockMode::read;
            // A shared lock lives on elsewhere when its address here goes to another.
            const bool is_elsewhere = is_shared(held.id) && held.id != lock.id;
            if (!both_read && !is_elsewhere) clear_entry(block, slot, lock.address);
        }
    });
}

void clear_foreign_hold(const format::LockUse& lock) {
    bool cleared = false;
    blocks.for_each([&](HoldBlock& block) {
        cleared = cleared || (block.state() != HolderState::unused && block.take_away(lock));
    });
}

void restart_hold_blocks_after_fork(format::ThreadSerial forker, HoldOwner survivor) {
    spare_blocks.abandon();
    orphaned_blocks.store(0);
    for (auto& count : orphan_counts) {
        if (count.load(std::memory_order_relaxed) != 0) count.store(0, std::memory_order_relaxed);
    }
    blocks.for_each([&](HoldBlock& block) {
        if (block.index == 0) return;
        const HolderState state = block.own.state;
        const bool survives = state == HolderState::running && block.own.thread == forker;
        if (state == HolderState::running && !survives) keep_in_flight_lock(block);
        drop_shared_locks(block);
        if (survives) {
            mirror_afresh(block);
            label(block, survivor);
        } else if (state != HolderState::unused && !block.is_empty()) {
            mirror_afresh(block);
            orphan(block, state == HolderState::running ? HolderState::left_behind_by_fork : state);
        } else {
            block.mirror = &block.own;
            recycle(block);
        }
    });
}

HoldBlock* new_hold_block(HoldOwner owner) {
    uint32_t index = spare_blocks.pop();
    if (index == 0) index = blocks.add();
    if (index == 0) return nullptr;
    HoldBlock& block = blocks[index];
    if (block.mirror == nullptr || block.mirror == &block.own) give_mirror(block);
    block.next = nullptr;
    block.index = index;
    block.top = 0;
    block.in_flight.address = block.mirror->in_flight.address = 0;
    label(block, owner);
    return &block;
}

}  // namespace gputrace::shim
