#include "shim/wakers.h"

#include "shim/containers/hash_index.h"
#include "shim/file/set_table.h"

namespace gputrace::shim {
namespace {

using format::SignalRecord;

constinit SetTable<SignalRecord, format::Table::signals, 4, 4> table{};

}  // namespace

void note_signal(const Call& call, format::SignalKind kind, uint64_t object, format::Ticks time) {
    SignalRecord fresh{object, time, call.thread().serial, call.stack(), 1, kind, 0};
    const std::span<SignalRecord> set = table.set(hash_of(object, uint64_t(fresh.thread)));
    if (set.empty()) return;
    SignalRecord* slot = set.data();
    for (SignalRecord& way : set) {
        if (load_field(way.object) == object && load_field(way.thread) == fresh.thread &&
            load_field(way.kind) == kind) {
            slot = &way;
            fresh.count = std::min(load_field(way.count), UINT32_MAX - 1) + 1;
            break;
        }
        if (load_field(way.time) < load_field(slot->time)) slot = &way;
    }
    if (fresh.count == 1 && load_field(slot->time) != 0) count_loss(format::Loss::old_signals);
    store_field(slot->object, object);
    store_field(slot->time, time);
    store_field(slot->thread, fresh.thread);
    store_field(slot->stack, fresh.stack);
    store_field(slot->count, fresh.count);
    store_field(slot->kind, kind);
    store_field(slot->check, fresh.checksum());
}

void restart_wakers_after_fork() { table.restart_after_fork(); }

}  // namespace gputrace::shim
