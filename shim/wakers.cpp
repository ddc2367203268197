#include "shim/wakers.h"

#include <algorithm>

#include "shim/containers/hash_index.h"
#include "shim/file/set_table.h"

namespace gputrace::shim {
namespace {

using format::SignalRecord;

constexpr size_t kPages = 4;
constexpr size_t kWays = 4;

constinit SetTable<SignalRecord, format::Table::signals, kPages, kWays> table{};
// For each set, the latest thread to die with a record there. Relaxed: it only guides what makes way.
constinit std::atomic<format::ThreadSerial>
    dead_threads[kPages * arch::kPageSize / sizeof(SignalRecord) / kWays]{};

std::atomic<format::ThreadSerial>& dead_thread_beside(const SignalRecord& record) {
    return dead_threads[size_t(&record - table.all().data()) / kWays];
}

SignalRecord& least_needed(std::span<SignalRecord> set) {
    const format::ThreadSerial dead = dead_thread_beside(set[0]).load(std::memory_order_relaxed);
    return *std::ranges::min_element(set, {}, [&](SignalRecord& way) {
        return std::pair(dead != format::ThreadSerial::none && load_field(way.thread) == dead,
                         load_field(way.time));
    });
}

}  // namespace

void note_signal(const Call& call, format::SignalKind kind, uint64_t object, format::Ticks time) {
    SignalRecord fresh{object, time, call.thread().serial, call.stack(), 1, kind, 0};
    const std::span<SignalRecord> set = table.set(hash_of(object, uint64_t(fresh.thread)));
    if (set.empty()) return;
    const auto own = std::ranges::find_if(set, [&](SignalRecord& way) {
        return load_field(way.object) == object && load_field(way.thread) == fresh.thread &&
               load_field(way.kind) == kind;
    });
    SignalRecord* slot = own != set.end() ? &*own : &least_needed(set);
    if (own != set.end()) fresh.count = std::min(load_field(slot->count), UINT32_MAX - 1) + 1;
    store_field(slot->object, object);
    store_field(slot->time, time);
    store_field(slot->thread, fresh.thread);
    store_field(slot->stack, fresh.stack);
    store_field(slot->count, fresh.count);
    store_field(slot->kind, kind);
    store_field(slot->check, fresh.checksum());
}

void keep_signals_of(const Thread& thread) {
    for (SignalRecord& record : table.all()) {
        if (load_field(record.thread) == thread.serial)
            dead_thread_beside(record).store(thread.serial, std::memory_order_relaxed);
    }
}

void restart_wakers_after_fork() { table.restart_after_fork(); }

}  // namespace gputrace::shim
