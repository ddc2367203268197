#include "shim/locks/holds.h"

#include <algorithm>
#include <utility>

#include "shim/containers/free_list.h"
#include "shim/containers/pool.h"
#include "shim/file/clock.h"
#include "shim/file/mapped_table.h"
#include "shim/locks/least_useful_hold.h"

namespace gputrace::shim {
namespace {

using format::HolderState;

constexpr uint32_t kMostBlocks = 1 << 17;
// These two bound the searches that no filter spares.
constexpr unsigned kMostBlocksPerThread = 150;
constexpr int kMostOrphanedBlocks = 2048;

constinit Pool<HoldBlock, kMostBlocks> blocks{};
constinit FreeList<kMostBlocks> spare_blocks{};
constinit Pool<AddressFilter, 1 << 14> filters{};
constinit std::atomic<int> orphaned_blocks{};

// acquire: pairs with set_state.
HolderState state_of(HoldBlock& block) {
    return std::atomic_ref(block.own.state).load(std::memory_order_acquire);
}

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

bool is_empty(HoldBlock& block) {
    for (unsigned slot = 0; slot < HoldBlock::kHolds; ++slot) {
        if (block.address_at(slot) != 0) return false;
    }
    return true;
}

void recycle(HoldBlock& block) {
    set_state(block, HolderState::unused);
    for (unsigned slot = 0; slot < HoldBlock::kHolds; ++slot) {
        commit(block.mirror->holds[slot].lock.address, 0);
        commit(block.own.holds[slot].lock.address, 0);
    }
    spare_blocks.push(block.index);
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
    if (!is_empty(orphaned)) return false;
    if (std::atomic_ref(orphaned.own.state).compare_exchange_strong(state, HolderState::unused)) {
        orphaned_blocks.fetch_sub(1);
        recycle(orphaned);
    }
    return true;
}

bool clear_entry(HoldBlock& block, unsigned slot, uint64_t address) {
    const HolderState state = state_of(block);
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
            const HolderState state = state_of(block);
            if (is_orphaned(state) && !recycle_if_empty(block, state)) visit(block);
        });
    });
    for (unsigned slot = 0; victim.block != nullptr && slot < HoldBlock::kHolds; ++slot) {
        // In this order: another thread may have emptied the block meanwhile, and a third be using it.
        const uint64_t address = victim.block->address_at(slot);
        if (address != 0 && is_orphaned(state_of(*victim.block)) && clear_entry(*victim.block, slot, address))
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

}  // namespace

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
        if (!is_orphaned(state_of(block))) return;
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
        cleared = cleared || (state_of(block) != HolderState::unused && block.take_away(lock));
    });
}

void Holds::begin_thread(format::ThreadSerial serial, int32_t tid) {
    // The lane's previous thread may have taken a block after its end was recorded.
    end_thread(now());
    serial_ = serial;
    tid_ = tid;
    are_incomplete_ = false;
}

void Holds::end_thread(format::Ticks time) {
    while (HoldBlock* block = first_) {
        first_ = block->next;
        block->own.ended = time;
        if (is_empty(*block)) {
            recycle(*block);
            continue;
        }
        orphan(*block, HolderState::exited);
        // Twice, to make up for threads that chose the same one.
        for (int round = 0; round < 2 && orphaned_blocks.load() > kMostOrphanedBlocks; ++round)
            drop_least_useful_orphan();
    }
}

void Holds::restart_after_fork(format::ThreadSerial serial, int32_t tid) {
    const format::ThreadSerial old_serial = std::exchange(serial_, serial);
    tid_ = tid;
    spare_blocks.abandon();
    orphaned_blocks.store(0);
    for (auto& count : orphan_counts) {
        if (count.load(std::memory_order_relaxed) != 0) count.store(0, std::memory_order_relaxed);
    }
    blocks.for_each([&](HoldBlock& block) {
        if (block.index == 0) return;
        const HolderState state = block.own.state;
        const bool survives = state == HolderState::running && block.own.thread == old_serial;
        if (state == HolderState::running && !survives) keep_in_flight_lock(block);
        drop_shared_locks(block);
        if (survives) {
            mirror_afresh(block);
            label(block);
        } else if (state != HolderState::unused && !is_empty(block)) {
            mirror_afresh(block);
            orphan(block, state == HolderState::running ? HolderState::left_behind_by_fork : state);
        } else {
            block.mirror = &block.own;
            recycle(block);
        }
    });
}

bool Holds::may_have_dropped_one_from(HoldBlock* block) const {
    if (!are_incomplete_ || block == nullptr) return false;
    if (state_of(*block) == HolderState::unused) return true;
    // relaxed: only this thread writes its own serial.
    return std::atomic_ref(block->own.thread).load(std::memory_order_relaxed) == serial_;
}

void Holds::label(HoldBlock& block) const {
    commit(block.own.thread, serial_);
    block.own.image = file_header().image;
    block.own.pid = file_header().pid;
    block.own.tid = tid_;
    block.own.ended = 0;
    set_state(block, HolderState::running);
}

HoldBlock* Holds::new_block() {
    uint32_t index = spare_blocks.pop();
    if (index == 0) index = blocks.add();
    if (index == 0) return nullptr;
    HoldBlock& block = blocks[index];
    if (block.mirror == nullptr || block.mirror == &block.own) give_mirror(block);
    block.next = nullptr;
    block.index = index;
    block.top = 0;
    block.in_flight.address = block.mirror->in_flight.address = 0;
    label(block);
    return &block;
}

HoldBlock* Holds::skip_empty_blocks(HoldBlock& block) {
    while (block.next != nullptr && is_empty(*block.next)) {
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
    if (HoldBlock* fresh = count < kMostBlocksPerThread ? new_block() : nullptr) return fresh;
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
    const bool is_nested = first_ != nullptr && (first_->next != nullptr || !is_empty(*first_));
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
