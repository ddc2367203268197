// What taking and releasing a mutex, rwlock or spin lock means to the recorder.
//
// The real call is always the program's own: trying first would change what robust mutexes and invalid
// timeouts do, and loses wake-ups on the rwlocks of glibc 2.28. Contention is seen by reading the lock.
#pragma once

#include "interposers/hook.h"
#include "shim/locks/contention.h"
#include "shim/locks/known_locks.h"
#include "shim/locks/lock_order.h"

namespace gputrace::interposers {

using format::LockKind;
using format::LockMode;
using format::LockUse;

// What a family reads from one of its locks.
struct LockView {
    uint64_t address;
    LockKind kind;
    LockMode mode = LockMode::exclusive;
    uint8_t flags = 0;           // format::LockFlag
    bool may_be_shared = false;  // between processes
    bool is_busy = false;        // taking it would wait
    bool checks_owner = false;   // its holder cannot block on it, and others cannot release it
    int32_t owner = 0;
};

GPUTRACE_INLINE LockUse use_of(const LockView& view, const Call& call) {
    LockUse use{view.address, format::LockId::none, call.stack(), view.kind, view.mode, view.flags, 0};
    if (view.may_be_shared) [[unlikely]] {
        const shim::KnownLock* known = shim::know_lock(view.address, true);
        if (known != nullptr && is_shared(known->id)) use.id = known->id;
    }
    return use;
}

// Records the hold, and what it says about lock order. Rare paths get copies, so that `use` stays in
// registers.
GPUTRACE_INLINE shim::HoldBlock* record_hold(Call& call, const LockUse& use, Patience patience) {
    const auto added = call.thread().holds.add({use, call.time()});
    if (added.is_nested && patience == Patience::unlimited)
        shim::note_lock_order(call.thread(), LockUse(use), call.time());
    return added.block;
}

// Makes the real call, as a wait for `use` unless it cannot block.
template <class Real>
GPUTRACE_INLINE auto wait_for_lock(Call& call, const LockUse& use, Patience patience, bool is_busy,
                                   int32_t owner, Real real) {
    if (patience == Patience::none) {
        const auto result = call.forward(real);
        call.stamp();
        return result;
    }
    const auto flags = uint8_t((is_busy ? format::kSeenBusy : 0) | wait_flags(patience));
    return call.block({use, use.address, 0, {}, WaitKind::lock, flags, owner}, real);
}

// `View` reads the lock, and is asked as late as possible.
template <auto View, class Function, class Lock, class... Rest>
GPUTRACE_INLINE int take_lock(Hook<Function>& hook, Patience patience, Lock* lock, Rest... rest) {
    Call call(hook);
    if (!call) return hook(lock, rest...);
    shim::Thread& thread = call.thread();
    if (thread.stacks.covers(address_of(lock))) [[unlikely]] {
        shim::check_stack_lock(address_of(lock), thread.stacks.owner_of(address_of(lock)));
    }
    const LockView view = View(lock);
    LockUse use = use_of(view, call);
    if (patience == Patience::none) use.flags |= format::kByTrying;
    if ((use.flags & format::kPrefersWriters) != 0 && use.mode == LockMode::exclusive &&
        patience != Patience::none) {
        if (shim::KnownLock* known = shim::know_lock(use.address, false))
            learn_about(*known, format::kHasWriter);
    }

    const bool returns_at_once = view.checks_owner && view.owner == thread.tid;
    thread.holds.set_in_flight(use);
    const int result = wait_for_lock(call, use, returns_at_once ? Patience::none : patience, view.is_busy,
                                     view.owner, [&] { return hook(lock, rest...); });
    if (result == 0 || result == EOWNERDEAD) [[likely]] {
        record_hold(call, use, patience);
    }
    thread.holds.clear_in_flight();
    if (call.elapsed() != 0) [[unlikely]] {
        shim::note_contention(LockUse(use), call.elapsed());
    }
    call.finish(use.address, from_error_number(result));
    return result;
}

// Erases the hold that is about to be released, whoever has it. True if it was this thread's.
GPUTRACE_INLINE bool give_up_hold(Call& call, const LockView& view, const LockUse& use, format::Hold& hold) {
    const bool is_ours = call.thread().holds.remove(use, hold);
    if (!is_ours && !view.checks_owner) shim::clear_foreign_hold(use);
    return is_ours;
}

template <auto View, class Function, class Lock>
GPUTRACE_INLINE int release_lock(Hook<Function>& hook, Lock* lock) {
    Call call(hook);
    if (!call) return hook(lock);
    const LockView view = View(lock);
    format::Hold hold{};
    const bool was_ours = give_up_hold(call, view, use_of(view, call), hold);
    call.stamp();
    const int result = call.forward([&] { return hook(lock); });
    // In a forked child, a mutex that checks its owner refuses the thread that holds it.
    if (result != 0 && was_ours) call.thread().holds.add(hold);
    call.thread().holds.clear_in_flight();
    call.finish(view.address, from_error_number(result));
    return result;
}

// Initializing or destroying: whatever had this address is gone.
template <class Function, class Lock, class... Rest>
GPUTRACE_INLINE int renew_lock(Hook<Function>& hook, Lock* lock, Rest... rest) {
    Call call(hook);
    if (!call) return hook(lock, rest...);
    call.stamp();
    const int result = call.forward([&] { return hook(lock, rest...); });
    if (result == 0) {
        shim::forget_lock(address_of(lock));
        call.thread().holds.drop_within(address_of(lock), address_of(lock) + 1,
                                        [](const LockUse&) { return true; });
    }
    call.finish(address_of(lock), from_error_number(result));
    return result;
}

}  // namespace gputrace::interposers
