// Identities for the locks that need more than an address: those in the lock-order graph, semaphores,
// locks on a stack, and locks shared between processes. Other locks cost nothing here.
#pragma once

#include <atomic>
#include <cstdint>
#include <string_view>

#include "shim/containers/address_set.h"
#include "shim/file/mapped_table.h"
#include "shim/format/records.h"

namespace gputrace::shim {

struct HoldBlock;

// How this process has used a counting semaphore.
enum class Usage : uint8_t {
    unknown,
    taken,        // and posted only by those who had taken it
    signal,       // posted before it was ever taken, and no other process can take it
    handed_over,  // anything else
};

// Relaxed throughout: HashIndex publishes it, and the program orders a lock's use before its end.
struct KnownLock {
    std::atomic<uint64_t> address;
    std::atomic<format::LockId> id;
    std::atomic<HoldBlock*> holder;  // of a semaphore: where its latest taker keeps the hold
    std::atomic<uint64_t> stack_owner;
    std::atomic<uint8_t> flags;  // format::LockFlag
    std::atomic<bool> is_ordered;
    std::atomic<Usage> usage;
    std::atomic<bool> is_relayed;  // of a Python future: asyncio takes its outcome
    uint32_t generation;
    std::atomic<uint64_t> note;  // fork generation, then index in Table::lock_notes

    bool has(uint8_t flag) const { return (flags.load(std::memory_order_relaxed) & flag) != 0; }
};

// What tells a lock from the next one at its address. Only so many addresses can be watched for a `free`, and
// semaphores and Python's locks can do without that: a hook sees each one made or destroyed.
enum class Lifetime : uint8_t { of_its_memory, hooked };

KnownLock* find_lock(uint64_t address);

// Finds or adds. Null, and counted, if there is no room. If `may_be_shared`, a new lock's mapping is
// looked up, which is slow.
KnownLock* know_lock(uint64_t address, bool may_be_shared, Lifetime lifetime = Lifetime::of_its_memory);

// Adds a named semaphore.
KnownLock* know_named_lock(uint64_t address, std::string_view name, const char* file);

// Tells the trace where the lock was made or first taken, to name it by.
[[gnu::cold]] void note_origin(KnownLock& lock, format::StackId stack);

// Sets a flag, and tells the trace about it if holds or facts in any image can depend on it.
void learn_about(KnownLock& lock, format::LockFlag flag);

// A lock on the caller's stack is a new one when another call's frame has its address.
void check_stack_lock(uint64_t address, uint64_t owner);

// The locks at these addresses no longer exist.
void forget_lock(uint64_t address);
void forget_locks_among(uintptr_t begin, uintptr_t end);

[[gnu::visibility("hidden")]] extern AddressSet known_addresses;

inline void forget_locks(uintptr_t begin, uintptr_t end) {
    if (known_addresses.may_have_any(begin, end)) forget_locks_among(begin, end);
}

inline bool knows_any_lock() { return !known_addresses.empty(); }

// Something has been unmapped there.
void forget_mappings(uintptr_t begin = 0, uintptr_t end = UINTPTR_MAX);

bool still_exists(format::LockId id);

void restart_known_locks_after_fork();

}  // namespace gputrace::shim
