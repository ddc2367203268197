#include "shim/wakers.h"

#include "shim/containers/hash_index.h"
#include "shim/file/trace_file.h"

namespace gputrace::shim {
namespace {

using format::SignalRecord;

constexpr uint32_t kWays = 4;
constexpr size_t kBytes = 4 * arch::kPageSize;
constexpr uint32_t kSets = (kBytes - sizeof(format::ChunkHeader)) / sizeof(SignalRecord) / kWays;

constinit std::atomic<SignalRecord*> table{};
constinit std::atomic<bool> is_claimed{};

SignalRecord* create_table() {
    if (is_claimed.exchange(true)) return nullptr;
    format::ChunkHeader* chunk = grow_trace_file(kBytes);
    if (chunk == nullptr) return nullptr;
    *chunk = {0, format::Table::signals, sizeof(SignalRecord), 1, kSets * kWays, {}};
    commit(chunk->magic, format::kChunkMagic);
    auto* records = reinterpret_cast<SignalRecord*>(chunk + 1);
    // release: pairs with note_signal.
    table.store(records, std::memory_order_release);
    return records;
}

// Relaxed, both: the checksum tells the reader whether a record's fields belong together.
template <class T>
T load(T& field) {
    return std::atomic_ref(field).load(std::memory_order_relaxed);
}

template <class T>
void store(T& field, T value) {
    std::atomic_ref(field).store(value, std::memory_order_relaxed);
}

}  // namespace

void note_signal(const Call& call, format::SignalKind kind, uint64_t object, format::Ticks time) {
    // acquire: pairs with create_table.
    SignalRecord* records = table.load(std::memory_order_acquire);
    if (records == nullptr) records = create_table();
    if (records == nullptr) return;
    SignalRecord fresh{object, time, call.thread().serial, call.stack(), 1, kind, 0};
    SignalRecord* set = records + hash_of(object, uint64_t(fresh.thread)) % kSets * kWays;
    SignalRecord* slot = set;
    for (SignalRecord* way = set; way != set + kWays; ++way) {
        if (load(way->object) == object && load(way->thread) == fresh.thread && load(way->kind) == kind) {
            slot = way;
            fresh.count = std::min(load(way->count), UINT32_MAX - 1) + 1;
            break;
        }
        if (load(way->time) < load(slot->time)) slot = way;
    }
    store(slot->object, object);
    store(slot->time, time);
    store(slot->thread, fresh.thread);
    store(slot->stack, fresh.stack);
    store(slot->count, fresh.count);
    store(slot->kind, kind);
    store(slot->check, fresh.checksum());
}

void restart_wakers_after_fork() {
    table.store(nullptr);
    is_claimed.store(false);
}

}  // namespace gputrace::shim
