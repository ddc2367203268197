#include "shim/devices.h"

#include <cstring>
#include <utility>

#include "shim/containers/hash_index.h"
#include "shim/file/mapped_table.h"
#include "shim/ledger.h"

namespace gputrace::shim {
namespace {

using format::FailureKind;
using format::kLaunchesKept;

constexpr auto kRelaxed = std::memory_order_relaxed;
constexpr uint32_t kSettlingsKept = 2 * 128;
// So many sticky errors keep their suspects. Later ones replace each other.
constexpr uint32_t kRecoveriesKept = 4;

// Pointers are published by exchange and read with acquire.
struct Device {
    std::atomic<format::DeviceRecord*> record;
    std::atomic<format::FailureRecord*> out_of_memory;
    std::atomic_flag is_failing;
};

// A sticky error freezes the launches on record, which are its suspects. Only a new context can work again.
enum class Health : uint8_t { sound, failed, reset };

struct State {
    Device devices[kMostDevices + 1];  // the unknown device first
    std::atomic<Health> health;
    std::atomic<uint64_t> failed_context;
    std::atomic<uint32_t> recoveries;
    std::atomic<format::FailureRecord*> latest_sticky_error;  // of those after kRecoveriesKept
    std::atomic<bool> has_failed_after_fork;
};
constinit State state{};

struct LaunchSlot {
    std::atomic_flag is_written;
    uint8_t recoveries;  // before `record` was made
    format::LaunchRecord* record;
};

struct Launches {
    std::atomic<bool> is_used;  // or else a forked child need not touch these pages
    std::atomic<uint32_t> count;
    LaunchSlot last[kLaunchesKept];
    bool has_kept_first;                   // guarded as last[0] is
    LaunchSlot settlings[kSettlingsKept];  // by stream: one that is overwritten only leaves more suspects
};
constinit Launches launches{};

// Since it last ran out of memory.
[[gnu::tls_model("initial-exec")]] constinit thread_local bool has_launched = false;

Device& device_at(int16_t device) {
    return state.devices[device >= 0 && device < kMostDevices ? device + 1 : 0];
}

// The loser of a race leaves an uncommitted record.
template <class Record>
Record* ensure_record(std::atomic<Record*>& slot, format::Table table) {
    Record* record = slot.load(std::memory_order_acquire);
    if (record != nullptr) return record;
    Record* fresh = append_record<Record>(table, 1 << 16).record;
    return slot.compare_exchange_strong(record, fresh) ? fresh : record;
}

void write(format::FailureRecord* target, const format::FailureRecord& failure) {
    if (target == nullptr) return;
    withdraw(target->kind);
    constexpr size_t kRest = offsetof(format::FailureRecord, device);
    std::memcpy(reinterpret_cast<char*>(target) + kRest, reinterpret_cast<const char*>(&failure) + kRest,
                sizeof failure - kRest);
    commit(target->kind, failure.kind);
}

void record_out_of_memory(format::FailureRecord& failure) {
    Device& device = device_at(failure.device);
    // Of two threads that fail at one moment, either will do. acquire: pairs with the clear below.
    if (device.is_failing.test_and_set(std::memory_order_acquire)) return;
    format::FailureRecord* record = ensure_record(device.out_of_memory, format::Table::failures);
    if (const format::DeviceRecord* totals = device.record.load(std::memory_order_acquire)) {
        failure.allocated = totals->allocated;
        failure.reserved = totals->reserved;
    }
    failure.step = mark_failure(failure.device);
    failure.count = record != nullptr ? record->count + 1 : 1;
    const bool has_worked = std::exchange(has_launched, false);
    if (failure.count > 1) failure.survived = record->survived + (has_worked ? 1 : 0);
    write(record, failure);
    device.is_failing.clear(std::memory_order_release);
}

// The latest error is about to be replaced, and its suspects must not pass for those of the next.
void forget_latest_suspects() {
    for (LaunchSlot& slot : launches.last) {
        // acquire: as in record_launch.
        if (slot.is_written.test_and_set(std::memory_order_acquire)) continue;
        if (slot.record != nullptr && slot.recoveries >= kRecoveriesKept) withdraw(slot.record->time);
        slot.is_written.clear(std::memory_order_release);
    }
}

LaunchSlot& slot_for(const format::LaunchRecord& launch) {
    if (launch.kind == format::LaunchKind::launch)
        return launches.last[launches.count.fetch_add(1, kRelaxed) % kLaunchesKept];
    const uint64_t owner = launch.stream == format::kPerThreadStream ? uint32_t(launch.tid) : 0;
    const uint64_t hash = hash_of(launch.stream, owner << 32 | uint64_t(launch.context) << 24 |
                                                     uint64_t(launch.kind) << 16 | uint16_t(launch.device));
    // Whatever address a stream has, it does not displace the default stream, where most launches go.
    constexpr size_t kHalf = kSettlingsKept / 2;
    return launches.settlings[(launch.stream > format::kPerThreadStream ? kHalf : 0) + hash % kHalf];
}

}  // namespace

format::DeviceRecord* device_record(int16_t device, void (*describe)(format::DeviceRecord&)) {
    if (device < 0 || device >= kMostDevices) return nullptr;
    format::DeviceRecord* record = device_at(device).record.load(std::memory_order_acquire);
    if (record != nullptr) return record;
    format::DeviceRecord* fresh = append_record<format::DeviceRecord>(format::Table::devices, 1 << 16).record;
    if (fresh == nullptr) return nullptr;
    fresh->device = device;
    describe(*fresh);
    if (!device_at(device).record.compare_exchange_strong(record, fresh)) return record;
    commit(fresh->is_valid, 1);
    return fresh;
}

void record_failure(format::FailureRecord failure) {
    if (failure.kind == FailureKind::out_of_memory) return record_out_of_memory(failure);
    if (!state.has_failed_after_fork.exchange(true))
        write(append_record<format::FailureRecord>(format::Table::failures, 1 << 16).record, failure);
}

format::StackId note_success(int16_t device, format::ThreadSerial thread, uint64_t bytes) {
    format::FailureRecord* failure = device_at(device).out_of_memory.load(std::memory_order_acquire);
    if (failure == nullptr || std::atomic_ref(failure->thread).load(kRelaxed) != thread)
        return format::StackId::none;
    const bool is_next = std::atomic_ref(failure->later_successes).fetch_add(1, kRelaxed) == 0;
    raise_to(failure->largest_later, bytes);
    return is_next && bytes == failure->requested ? failure->stack : format::StackId::none;
}

void record_sticky_error(const format::FailureRecord& failure, uint64_t context) {
    Health sound = Health::sound;
    if (!state.health.compare_exchange_strong(sound, Health::failed)) return;
    state.failed_context.store(context);
    if (state.latest_sticky_error.load(kRelaxed) != nullptr) count_loss(format::Loss::old_sticky_errors);
    write(state.recoveries.load() < kRecoveriesKept
              ? append_record<format::FailureRecord>(format::Table::failures, 1 << 16).record
              : ensure_record(state.latest_sticky_error, format::Table::failures),
          failure);
}

void note_context_loss(uint64_t context) {
    Health failed = Health::failed;
    if (context == state.failed_context.load()) state.health.compare_exchange_strong(failed, Health::reset);
}

void note_successful_launch() {
    Health reset = Health::reset;
    if (state.health.load(kRelaxed) != reset) return;
    // Counted first, so that no launch overwrites a suspect. Two threads may count one recovery.
    if (state.recoveries.load() < kRecoveriesKept) {
        ++state.recoveries;
    } else {
        forget_latest_suspects();
    }
    state.health.compare_exchange_strong(reset, Health::sound);
}

void record_launch(const format::LaunchRecord& launch) {
    // acquire: pairs with note_successful_launch.
    if (state.health.load(std::memory_order_acquire) != Health::sound) return;
    if (!launches.is_used.load(kRelaxed)) launches.is_used.store(true);
    if (launch.kind == format::LaunchKind::launch) has_launched = true;
    LaunchSlot& slot = slot_for(launch);
    // Of two writers at one moment, the second gives way. acquire: pairs with the clear below.
    if (slot.is_written.test_and_set(std::memory_order_acquire)) return;
    if (const auto recoveries = uint8_t(state.recoveries.load(kRelaxed)); slot.recoveries != recoveries) {
        slot.record = nullptr;
        slot.recoveries = recoveries;
    }
    if (&slot == &launches.last[0] && slot.record != nullptr && !std::exchange(launches.has_kept_first, true))
        commit(std::exchange(slot.record, nullptr)->kind, format::LaunchKind::first_launch);
    if (slot.record == nullptr)
        slot.record = append_record<format::LaunchRecord>(format::Table::launches, 1 << 16).record;
    // An event can be found done long after a synchronize has shown more.
    if (format::LaunchRecord* record = slot.record;
        record != nullptr && (launch.kind == format::LaunchKind::launch || record->time <= launch.time)) {
        withdraw(record->time);
        record->stream = launch.stream;
        record->stack = launch.stack;
        record->tid = launch.tid;
        record->call = launch.call;
        record->device = launch.device;
        record->kind = launch.kind;
        record->context = launch.context;
        record->destroyed_streams = launch.destroyed_streams;
        commit(record->time, launch.time);
    }
    slot.is_written.clear(std::memory_order_release);
}

void restart_devices_after_fork() {
    std::memset(static_cast<void*>(&state), 0, sizeof state);
    if (launches.is_used.load(kRelaxed)) std::memset(static_cast<void*>(&launches), 0, sizeof launches);
}

}  // namespace gputrace::shim
