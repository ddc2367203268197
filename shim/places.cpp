#include "shim/places.h"

#include "shim/containers/hash_index.h"
#include "shim/file/set_table.h"
#include "shim/format/places.h"

namespace gputrace::shim {
namespace {

using format::LockId;
using format::PlaceRecord;
using format::ThreadSerial;
using Set = std::span<PlaceRecord>;

constexpr auto kRelaxed = std::memory_order_relaxed;

constinit SetTable<PlaceRecord, format::Table::places, 2, 8> table{};

uint64_t key_of(LockId semaphore, ThreadSerial thread) {
    return hash_of(uint64_t(semaphore), uint64_t(thread));
}

// A record, and its count when it was chosen.
struct Choice {
    PlaceRecord* record = nullptr;
    int32_t kept = 0;

    // Fails if another thread has taken the record since. acq_rel: pairs with look_at and write.
    bool change_to(int32_t count) {
        return std::atomic_ref(record->kept).compare_exchange_strong(kept, count, std::memory_order_acq_rel);
    }
};

Choice look_at(PlaceRecord& record) {
    // acquire: pairs with write.
    return {&record, std::atomic_ref(record.kept).load(std::memory_order_acquire)};
}

bool is_about(Choice way, LockId semaphore, ThreadSerial thread) {
    return way.kept != PlaceRecord::kBeingWritten && load_field(way.record->semaphore) == semaphore &&
           load_field(way.record->thread) == thread;
}

// The oldest that keeps nothing, or else the oldest.
Choice least_needed(Set set) {
    const auto worth = [](Choice way) { return std::pair(way.kept != 0, load_field(way.record->time)); };
    Choice least;
    for (PlaceRecord& record : set) {
        const Choice way = look_at(record);
        if (way.kept != PlaceRecord::kBeingWritten && (least.record == nullptr || worth(way) < worth(least)))
            least = way;
    }
    return least;
}

void write(Set set, Choice own, PlaceRecord fresh) {
    for (size_t attempt = 0; own.record == nullptr || !own.change_to(PlaceRecord::kBeingWritten); ++attempt) {
        if (attempt == set.size()) return;
        own = least_needed(set);
    }
    PlaceRecord& record = *own.record;
    store_field(record.semaphore, fresh.semaphore);
    store_field(record.time, fresh.time);
    store_field(record.thread, fresh.thread);
    store_field(record.tid, fresh.tid);
    store_field(record.stack, fresh.stack);
    store_field(record.has_given_back, fresh.has_given_back);
    // release: pairs with look_at.
    std::atomic_ref(record.kept).store(fresh.kept, std::memory_order_release);
}

// They could outlast the record of the hand-over.
void forget_keepers(LockId semaphore) {
    for (PlaceRecord& record : table.all()) {
        if (Choice way = look_at(record); way.kept > 0 && load_field(record.semaphore) == semaphore)
            way.change_to(0);
    }
}

}  // namespace

void note_place_taken(const Call& call, KnownLock& semaphore) {
    auto usage = semaphore.usage.load(kRelaxed);
    if (usage == Usage::unknown) semaphore.usage.compare_exchange_strong(usage, Usage::taken, kRelaxed);
    if (usage == Usage::signal || usage == Usage::handed_over) return;
    const Thread& thread = call.thread();
    PlaceRecord fresh{
        semaphore.id.load(kRelaxed), call.time(), thread.serial, thread.tid, call.stack(), 1, 0};
    const Set set = table.set(key_of(fresh.semaphore, fresh.thread));
    Choice own;
    for (PlaceRecord& record : set) {
        const Choice way = look_at(record);
        if (!is_about(way, fresh.semaphore, fresh.thread)) continue;
        fresh.has_given_back |= load_field(record.has_given_back);
        if (way.kept > 0 ? load_field(record.stack) == fresh.stack : own.kept == 0) own = way;
    }
    fresh.kept = std::min(own.kept, INT32_MAX - 1) + 1;
    write(set, own, fresh);
}

void note_place_given(const Call& call, KnownLock& semaphore) {
    const LockId id = semaphore.id.load(kRelaxed);
    const ThreadSerial thread = call.thread().serial;
    const bool is_counted = semaphore.usage.load(kRelaxed) == Usage::taken;
    Choice latest;
    for (PlaceRecord& record : is_counted ? table.existing_set(key_of(id, thread)) : Set()) {
        const Choice way = look_at(record);
        if (way.kept > 0 && is_about(way, id, thread) &&
            (latest.record == nullptr || load_field(record.time) > load_field(latest.record->time)))
            latest = way;
    }
    if (latest.record != nullptr) {
        store_field(latest.record->has_given_back, uint64_t{1});
        if (latest.change_to(latest.kept - 1)) return;
    }
    // Another process may have counted the take.
    if (is_shared(id)) table.set(0);
    note_hand_over(semaphore);
}

void note_hand_over(KnownLock& semaphore) {
    const LockId id = semaphore.id.load(kRelaxed);
    auto usage = semaphore.usage.load(kRelaxed);
    const bool is_private = !is_shared(id);
    if (is_private && usage == Usage::unknown &&
        semaphore.usage.compare_exchange_strong(usage, Usage::signal, kRelaxed))
        return;
    if (usage == Usage::signal) return;
    if (usage != Usage::handed_over) semaphore.usage.store(Usage::handed_over, kRelaxed);
    if (usage == Usage::taken) forget_keepers(id);
    const Set set = table.existing_set(key_of(id, ThreadSerial::none));
    for (PlaceRecord& record : set) {
        if (is_about(look_at(record), id, ThreadSerial::none)) return store_field(record.time, now());
    }
    write(set, {}, {id, now(), ThreadSerial::none, 0, format::StackId::none, PlaceRecord::kHandedOver, 0});
}

void restart_places_after_fork() { table.restart_after_fork(); }

}  // namespace gputrace::shim
