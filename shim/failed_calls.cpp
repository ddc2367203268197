#include "shim/failed_calls.h"

#include <algorithm>
#include <span>

#include "shim/file/mapped_table.h"

namespace gputrace::shim {
namespace {

using format::FailedCallRecord;

constexpr uint32_t kKept = 16;

// acquire and release: it guards the other two, and the records.
constinit std::atomic_flag is_written{};
constinit FailedCallRecord* records[kKept]{};
constinit uint32_t record_count{};

// Its own, a new one, or the oldest. Null if there is no room for a first.
FailedCallRecord* record_for(const FailedCallRecord& failed) {
    const std::span used(records, record_count);
    for (FailedCallRecord* record : used) {
        if (record->tid == failed.tid && record->call == failed.call && record->stack == failed.stack &&
            record->result == failed.result)
            return record;
    }
    if (record_count < kKept) {
        if (auto* fresh = append_record<FailedCallRecord>(format::Table::failed_calls, 1 << 16).record)
            return records[record_count++] = fresh;
    }
    if (used.empty()) return nullptr;
    FailedCallRecord* oldest = std::ranges::min(used, {}, &FailedCallRecord::time);
    withdraw(oldest->time);
    oldest->count = 0;
    return oldest;
}

}  // namespace

bool record_failed_call(const FailedCallRecord& failed) {
    if (is_written.test_and_set(std::memory_order_acquire)) return false;
    if (FailedCallRecord* record = record_for(failed)) {
        // A count that is only raised needs no withdrawing, so a kill in a loop of failures loses nothing.
        record->object = failed.object;
        ++record->count;
        record->stack = failed.stack;
        record->result = failed.result;
        record->tid = failed.tid;
        record->call = failed.call;
        record->flags = failed.flags;
        commit(record->time, failed.time);
    }
    is_written.clear(std::memory_order_release);
    return true;
}

bool note_going_on(int32_t tid) {
    if (is_written.test_and_set(std::memory_order_acquire)) return false;
    for (FailedCallRecord* record : std::span(records, record_count)) {
        if (record->tid == tid) commit(record->flags, uint16_t(record->flags | format::kWentOn));
    }
    is_written.clear(std::memory_order_release);
    return true;
}

void restart_failed_calls_after_fork() {
    record_count = 0;
    is_written.clear();
}

}  // namespace gputrace::shim
