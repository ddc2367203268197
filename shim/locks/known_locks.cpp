#include "shim/locks/known_locks.h"

#include <sys/stat.h>

#include "shim/containers/free_list.h"
#include "shim/containers/hash_index.h"
#include "shim/file/clock.h"
#include "shim/locks/closed_holds.h"
#include "shim/system/address_map.h"

namespace gputrace::shim {

constinit AddressSet known_addresses{};

namespace {

using format::LockId;

constexpr auto kRelaxed = std::memory_order_relaxed;
constexpr uint32_t kMostLocks = 1 << 20;

// A private lock's id is its record's generation times kMostLocks, plus the record's index.
constinit Pool<KnownLock, kMostLocks> locks{};
constinit FreeList<kMostLocks> spare_locks{};
constinit HashIndex index_by_address{};
constinit RecyclingTable<format::LockNote, format::Table::lock_notes, 1 << 16, 1024> notes{};

// The mapping looked up last, so that an array of shared locks costs one look-up. It is kept only for
// some milliseconds, because mappings can also change in ways that no hook sees.
constinit struct {
    std::atomic_flag in_use;
    std::atomic<format::Ticks> valid_until;
    std::atomic<uintptr_t> begin;  // as in `mapping`; or everything, while that is being read
    std::atomic<uintptr_t> end;
    Mapping mapping;
} recent{};

LockId shared_id(uint64_t device, uint64_t inode, uint64_t offset) {
    return LockId(hash_of(hash_of(device, inode), offset) | format::kSharedLockBit);
}

LockId id_within(const Mapping& mapping, uint64_t address) {
    return mapping.shared ? shared_id(mapping.device, mapping.inode, mapping.offset + address - mapping.begin)
                          : LockId::none;
}

LockId look_up_shared_id(uint64_t address) {
    // acquire: pairs with the clear below.
    if (recent.in_use.test_and_set(std::memory_order_acquire)) {
        const kernel::Scratch<Mapping> mapping;
        return mapping && find_mapping(address, *mapping) ? id_within(*mapping, address) : LockId::none;
    }
    Mapping& mapping = recent.mapping;
    if (now() >= recent.valid_until.load() || address < mapping.begin || address >= mapping.end) {
        recent.begin.store(0);
        recent.end.store(UINTPTR_MAX);
        recent.valid_until.store(now() + 50'000'000);
        if (!find_mapping(address, mapping)) mapping.begin = mapping.end = 0;
        recent.begin.store(mapping.begin);
        recent.end.store(mapping.end);
    }
    const LockId id = mapping.end == 0 ? LockId::none : id_within(mapping, address);
    recent.in_use.clear(std::memory_order_release);
    return id;
}

auto has_address(uint64_t address) {
    return [address](uint32_t index) { return locks[index].address.load(kRelaxed) == address; };
}

void recycle(uint32_t index) {
    locks[index].address.store(0, kRelaxed);
    spare_locks.push(index);
}

KnownLock* add_lock(uint64_t address, LockId shared, Lifetime lifetime) {
    uint32_t index = spare_locks.pop();
    if (index == 0) index = locks.add();
    uint32_t winner = 0;
    if (index != 0) {
        KnownLock& lock = locks[index];
        lock.id.store(is_shared(shared) ? shared : LockId(uint64_t{++lock.generation} * kMostLocks + index),
                      kRelaxed);
        lock.holder.store(nullptr, kRelaxed);
        lock.stack_owner.store(0, kRelaxed);
        lock.flags.store(0, kRelaxed);
        lock.is_ordered.store(false, kRelaxed);
        lock.usage.store(Usage::unknown, kRelaxed);
        lock.is_relayed.store(false, kRelaxed);
        lock.note.store(0, kRelaxed);
        lock.address.store(address, kRelaxed);
        // A lock whose end could not be noticed is better left unknown.
        if (known_addresses.insert(address) || lifetime == Lifetime::hooked)
            winner = index_by_address.insert(hash_of(address), index, has_address(address));
        if (winner != index) recycle(index);
    }
    if (winner == 0) count_loss(format::Loss::known_locks);
    return winner == 0 ? nullptr : &locks[winner];
}

uint32_t index_in(uint64_t note) { return note >> 32 == fork_generation ? uint32_t(note) : 0; }

// acquire: pairs with note_for.
uint32_t note_index(const KnownLock& lock) { return index_in(lock.note.load(std::memory_order_acquire)); }

format::LockNote* note_at(uint32_t index) {
    return static_cast<format::LockNote*>(
        locate_record(format::Table::lock_notes, index, sizeof(format::LockNote)));
}

format::LockNote* note_for(KnownLock& lock, std::string_view name = {}) {
    // acquire, and the exchange's release: whoever finds the index finds the note filled in.
    uint64_t known = lock.note.load(std::memory_order_acquire);
    if (const uint32_t index = index_in(known)) return note_at(index);
    const auto note = notes.take();
    if (!note) {
        count_loss(format::Loss::lock_notes);
        return nullptr;
    }
    withdraw(note->id);
    note->flags = 0;
    note->origin = format::StackId::none;
    copy_text(note->name, name);
    commit(note->id, lock.id.load(kRelaxed));
    if (lock.note.compare_exchange_strong(known, uint64_t{fork_generation} << 32 | note.index))
        return note.record;
    withdraw(note->id);
    notes.give_back(note.index);
    return index_in(known) != 0 ? note_at(index_in(known)) : nullptr;
}

}  // namespace

KnownLock* find_lock(uint64_t address) {
    const uint32_t index = index_by_address.find(hash_of(address), has_address(address));
    return index == 0 ? nullptr : &locks[index];
}

KnownLock* know_lock(uint64_t address, bool may_be_shared, Lifetime lifetime) {
    KnownLock* lock = find_lock(address);
    return lock != nullptr
               ? lock
               : add_lock(address, may_be_shared ? look_up_shared_id(address) : LockId::none, lifetime);
}

KnownLock* know_named_lock(uint64_t address, std::string_view name, const char* file) {
    // Opening a name again gives the same address.
    if (KnownLock* known = find_lock(address)) return known;
    struct stat status {};
    const bool exists = kernel::call(SYS_newfstatat, AT_FDCWD, file, &status, 0) == 0;
    KnownLock* lock =
        add_lock(address, exists ? shared_id(status.st_dev, status.st_ino, 0) : look_up_shared_id(address),
                 Lifetime::hooked);
    if (lock != nullptr) note_for(*lock, name);
    return lock;
}

void note_origin(KnownLock& lock, format::StackId stack) {
    format::LockNote* note = note_for(lock);
    if (note != nullptr && note->origin == format::StackId::none) note->origin = stack;
}

void learn_about(KnownLock& lock, format::LockFlag flag) {
    const bool is_news = !lock.has(flag);
    if (is_news) lock.flags.fetch_or(flag);
    // A forked child has the flag from its parent, but needs a note of its own about a private lock.
    const bool needs_note = flag == format::kHasWriter
                                ? is_news || note_index(lock) == 0
                                : is_news && flag == format::kNotALock &&
                                      (is_shared(lock.id.load(kRelaxed)) || lock.is_ordered.load());
    if (format::LockNote* note = needs_note ? note_for(lock) : nullptr)
        std::atomic_ref(note->flags).fetch_or(flag);
}

void check_stack_lock(uint64_t address, uint64_t owner) {
    KnownLock* lock = know_lock(address, false);
    const uint64_t previous = lock == nullptr ? owner : lock->stack_owner.load(kRelaxed);
    if (previous == owner || owner == 0) return;
    if (previous != 0) {
        forget_lock(address);
        lock = know_lock(address, false);
    }
    if (lock != nullptr) lock->stack_owner.store(owner, kRelaxed);
}

void forget_lock(uint64_t address) {
    const uint64_t hash = hash_of(address);
    while (const uint32_t index = index_by_address.find(hash, has_address(address))) {
        if (!index_by_address.erase(hash, index)) continue;
        KnownLock& lock = locks[index];
        const LockId id = lock.id.exchange(LockId::none, kRelaxed);
        if (HoldBlock* holder = lock.holder.load(kRelaxed)) {
            const format::LockUse held{address, id, {}, {}, {}, 0, 0};
            is_shared(id) ? set_hold_aside(*holder, held) : void(holder->take_away(held));
        }
        // Facts outlive the lock, and need its flags. They can do without its name.
        const bool is_needed = lock.is_ordered.load(kRelaxed) &&
                               (is_shared(id) || lock.has(format::kNotALock | format::kHasWriter));
        if (note_index(lock) != 0 && !is_needed) notes.give_back(note_index(lock));
        recycle(index);
    }
}

void forget_locks_among(uintptr_t begin, uintptr_t end) { known_addresses.extract(begin, end, forget_lock); }

void forget_mappings(uintptr_t begin, uintptr_t end) {
    if (recent.valid_until.load(kRelaxed) != 0 && begin < recent.end.load() && end > recent.begin.load())
        recent.valid_until.store(0);
}

bool still_exists(LockId id) {
    return is_shared(id) || locks[uint64_t(id) % kMostLocks].id.load(kRelaxed) == id;
}

void restart_known_locks_after_fork() {
    notes.abandon();
    restart_closed_holds_after_fork();
    recent.valid_until.store(0);
    recent.in_use.clear();
}

}  // namespace gputrace::shim
