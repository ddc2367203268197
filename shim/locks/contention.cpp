#include "shim/locks/contention.h"

#include "shim/containers/hash_index.h"
#include "shim/file/mapped_table.h"

namespace gputrace::shim {
namespace {

constexpr uint32_t kMostRecords = 16384;

constinit Pool<format::Contention*, kMostRecords> records{};
constinit HashIndex record_index{};

format::Contention* record_for(const format::LockUse& lock, uint32_t limit) {
    // With the id, since one address can be that of thousands of locks in turn.
    const uint64_t hash = hash_of(hash_of(lock.address, uint64_t(lock.stack)), uint64_t(lock.id));
    const auto matches = [&](uint32_t index) {
        const format::LockUse& other = records[index]->lock;
        return other.address == lock.address && other.stack == lock.stack && other.id == lock.id;
    };
    if (const uint32_t known = record_index.find(hash, matches)) return records[known];
    const auto stored = append_record<format::Contention>(format::Table::contention, limit);
    format::Contention** slot = stored ? records.ensure(stored.index) : nullptr;
    if (slot == nullptr) return nullptr;
    *slot = stored.record;
    stored->lock = {lock.address, lock.id, lock.stack, {}, lock.mode, 0, 0};
    commit(stored->lock.kind, lock.kind);
    // If another thread was first, both records count.
    record_index.insert(hash, stored.index, matches);
    return stored.record;
}

}  // namespace

void note_contention(format::LockUse lock, format::Ticks waited) {
    format::Contention* record = record_for(lock, kMostRecords / 2);
    if (record == nullptr) {
        lock.address = 0;
        lock.id = format::LockId::none;
        record = record_for(lock, kMostRecords);
    }
    if (record == nullptr) return count_loss(format::Loss::contention);
    std::atomic_ref(record->waits).fetch_add(1, std::memory_order_relaxed);
    std::atomic_ref(record->waited).fetch_add(waited, std::memory_order_relaxed);
    raise_to(record->longest, waited);
}

void restart_contention_after_fork() {
    records.abandon();
    record_index.abandon();
}

}  // namespace gputrace::shim
