// Semaphores and Python's locks are both: some are locks, and some are signals that another thread
// releases. One counts as a lock, and has a holder, until it shows that it is none.
#pragma once

#include "interposers/locking.h"
#include "shim/locks/closed_holds.h"

namespace gputrace::interposers {

using shim::KnownLock;

inline LockUse use_of_known(uint64_t address, LockKind kind, const KnownLock* known, format::StackId stack) {
    return {address,
            known != nullptr ? known->id.load(std::memory_order_relaxed) : format::LockId::none,
            stack,
            kind,
            LockMode::exclusive,
            known != nullptr ? known->flags.load(std::memory_order_relaxed) : uint8_t(format::kNotALock),
            0};
}

// Enough to find its hold by.
inline LockUse key_of(const KnownLock& known) {
    return use_of_known(known.address.load(std::memory_order_relaxed), {}, &known, {});
}

inline void rule_out_as_lock(KnownLock& known) {
    if (!known.has(format::kNotALock)) learn_about(known, format::kNotALock);
    if (known.holder.load() == nullptr) return;
    if (shim::HoldBlock* holder = known.holder.exchange(nullptr)) holder->take_away(key_of(known));
}

// `is_alone` if the GIL keeps other takers and releasers out meanwhile.
GPUTRACE_INLINE void record_taking(Call& call, KnownLock& known, const LockUse& use, Patience patience,
                                   bool is_alone = false) {
    // A holder that is still on record was relieved by a release that this process did not see.
    shim::HoldBlock* previous = known.holder.load(std::memory_order_relaxed);
    if (previous != nullptr && previous->take_away(use)) return rule_out_as_lock(known);
    if (is_shared(use.id)) shim::drop_closed_hold(use.id);
    shim::HoldBlock* block = record_hold(call, use, patience);
    if (is_alone) return known.holder.store(block, std::memory_order_relaxed);
    known.holder.store(block);
    // Sequentially consistent, with rule_out_as_lock: one of the two sees what the other did.
    if ((known.flags.load() & format::kNotALock) != 0) rule_out_as_lock(known);
}

GPUTRACE_INLINE void record_release(Call& call, KnownLock& known) {
    if (known.has(format::kNotALock)) return;
    format::Hold hold{};
    shim::Holds& holds = call.thread().holds;
    const LockUse key = key_of(known);
    if (!holds.remove_latest(key.address, key.id) && !holds.remove(key, hold) &&
        shim::drop_closed_hold(key.id) != call.thread().serial &&
        !holds.may_have_dropped_one_from(known.holder.load(std::memory_order_relaxed)))
        return rule_out_as_lock(known);
    known.holder.store(nullptr, std::memory_order_relaxed);
    if (!known.has(format::kUsedAsLock)) learn_about(known, format::kUsedAsLock);
}

}  // namespace gputrace::interposers
