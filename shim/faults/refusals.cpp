#include "shim/faults/refusals.h"

#include <linux/magic.h>
#include <sys/statfs.h>

#include <algorithm>
#include <bit>

#include "shim/containers/hash_index.h"
#include "shim/faults.h"
#include "shim/faults/headroom.h"
#include "shim/faults/limits.h"
#include "shim/faults/shm_files.h"
#include "shim/file/mapped_table.h"
#include "shim/host/descriptors.h"
#include "shim/host/quiet_call.h"
#include "shim/ledger.h"
#include "shim/system/fixed_string.h"

namespace gputrace::shim {
namespace {

using format::RefusalRecord;
using format::Request;

// A program that retries in a loop does not pay for a reading every time.
constexpr format::Ticks kReadingLasts = 50'000'000;

// Refusals with no longer pause between them are one burst. Python, for one, asks for an arena again for each
// object that it makes, and makes do with malloc until that fails too. So of a long burst, each thread has
// only a few of each kind recorded in a kReadingLasts: the one that is fatal is seldom of the same kind.
constexpr format::Ticks kPause = 2'000'000'000;
constexpr uint32_t kLongBurst = 256;
constexpr ptrdiff_t kFewOfAKind = 4;

uint64_t kind_of(const Refused& refused) { return hash_of_text(refused.call, std::bit_width(refused.bytes)); }

// Relaxed: a race only changes which refusals are left out.
struct Burst {
    std::atomic<format::Ticks> period;
    std::atomic<uint32_t> count;
    std::atomic<uint32_t> count_in_period;
    std::atomic<uint64_t> admitted[64];

    bool admits(uint64_t kind, format::Ticks time) {
        constexpr auto kRelaxed = std::memory_order_relaxed;
        // Another thread's time can be later than this one's.
        if (const format::Ticks since = time - std::min(time, period.load(kRelaxed)); since > kReadingLasts) {
            period.store(time, kRelaxed);
            count_in_period.store(0, kRelaxed);
            if (since > kPause) count.store(0, kRelaxed);
        }
        if (count.load(kRelaxed) < kLongBurst) return count.fetch_add(1, kRelaxed), true;
        const uint32_t used = count_in_period.load(kRelaxed);
        if (used == std::size(admitted) || std::count(admitted, admitted + used, kind) >= kFewOfAKind)
            return false;
        admitted[used].store(kind, kRelaxed);
        count_in_period.store(used + 1, kRelaxed);
        return true;
    }
};

struct Slot {
    RefusalRecord* record;
    uint64_t first_of_kind;  // in this burst, or 0
};

// Guarded by is_taken.
struct Store {
    Slot slots[10];  // as many as fit in a page
    format::Ticks last_stored;
    uint64_t stored_in_burst;
    format::Readings readings;
    format::Ticks read;
};

constinit std::atomic<bool> is_taken{};
constinit Store state{};
constinit Burst memory_burst{};
constinit Burst other_burst{};
constinit std::atomic<uint64_t> stack_bytes{};
constinit std::atomic<uint64_t> stack_count{};

bool is_exhaustion(const Refused& refused) {
    const int error = refused.error;
    switch (refused.request) {
        case Request::thread:
        case Request::process: return error == EAGAIN || error == ENOMEM;
        case Request::memory: return error == ENOMEM;
        case Request::descriptor: return error == EMFILE || error == ENFILE;
        case Request::shared_memory: break;
    }
    if (refused.file < 0) return error == ENOSPC;
    struct statfs system {};
    return error == ENOSPC && kernel::call(SYS_fstatfs, refused.file, &system) == 0 &&
           system.f_type == TMPFS_MAGIC;
}

// The stack's own, or else a new one, or else the oldest. The first of a kind may be the cause of the
// rest, and stays.
Slot* slot_for(format::StackId stack) {
    Slot* oldest = nullptr;
    for (Slot& slot : state.slots) {
        if (slot.record == nullptr) {
            slot.record = append_record<RefusalRecord>(format::Table::refusals, 64).record;
            return slot.record != nullptr ? &slot : oldest;
        }
        if (slot.record->stack == stack) return &slot;
        if (slot.first_of_kind == 0 && (oldest == nullptr || slot.record->time < oldest->record->time))
            oldest = &slot;
    }
    return oldest;
}

void describe_file_system(int file, RefusalRecord& record) {
    struct statfs system {};
    kernel::call(SYS_fstatfs, file, &system);
    record.readings[format::Limit::shared_memory] = {system.f_blocks * system.f_bsize,
                                                     (system.f_blocks - system.f_bavail) * system.f_bsize};
    FixedString<48> link;
    (link << "/proc/thread-self/fd/").number(file);
    copy_text(record.path, "");
    kernel::call(SYS_readlinkat, AT_FDCWD, link.c_str(), record.path, sizeof record.path - 1);
}

void keep_if_first(Slot& slot, uint64_t kind) {
    const auto count = [](uint64_t of) {
        return size_t(std::ranges::count(state.slots, of, &Slot::first_of_kind));
    };
    if (count(kind) == 0 && count(0) > std::size(state.slots) / 2) slot.first_of_kind = kind;
}

void store(Thread& thread, format::StackId stack, const Refused& refused) {
    if (now() - state.last_stored > kPause) {
        for (Slot& slot : state.slots) slot.first_of_kind = 0;
        state.stored_in_burst = 0;
    }
    Slot* slot = slot_for(stack);
    if (slot == nullptr) return count_loss(format::Loss::faults);
    keep_if_first(*slot, kind_of(refused));
    RefusalRecord& record = *slot->record;
    const bool is_repeat = record.stack == stack && record.request == refused.request;
    const bool is_long = ++state.stored_in_burst > kLongBurst;
    const bool reads = now() - state.read > kReadingLasts || (!is_repeat && !is_long);
    if (reads) {
        settle_descriptors();
        mark_host_failure();
        state.readings = {};
        read_limits(state.readings, true);
        state.read = now();
    }
    if (!is_repeat) withdraw(record.time);
    if (reads || !is_repeat) {
        record.readings = state.readings;
        if (refused.file >= 0) describe_file_system(refused.file, record);
    }
    record.count = is_repeat ? record.count + 1 : 1;
    record.bytes = refused.bytes;
    record.thread_stack = stack_bytes.load() / std::max<uint64_t>(stack_count.load(), 1);
    record.stack = stack;
    record.tid = thread.tid;
    record.error = refused.error;
    record.request = refused.request;
    copy_text(record.call, refused.call);
    commit(record.time, now());
    keep_clock_anchored(state.last_stored = record.time);
}

}  // namespace

void record_refusal(Thread& thread, const arch::Frame* frame, const Refused& refused) {
    if (!is_exhaustion(refused)) return;
    // Threads often fail together, and the first to get out of here ends the process.
    bool has_turn = false;
    kernel::wait_briefly_for([&] { return has_turn = !is_taken.exchange(true); });
    if (!has_turn) return count_loss(format::Loss::faults);
    {
        const Headroom headroom;
        store(thread, capture_stack(thread, frame), refused);
    }
    is_taken.store(false);
    if (refused.request == Request::shared_memory) note_shm_files();
}

void note_refusal(const arch::Frame* frame, const Refused& refused) {
    if (!is_recording() || may_be_vfork_child() || !is_exhaustion(refused)) return;
    Burst& burst = refused.request == Request::memory ? memory_burst : other_burst;
    if (!burst.admits(hash_of(kind_of(refused), arch::own_thread_handle()), now()))
        return count_loss(format::Loss::faults);
    // A thread that is new to the recorder needs memory even to enter it.
    const Headroom headroom;
    if (const QuietCall call(frame); call) record_refusal(call.thread(), frame, refused);
}

void count_thread_stack(uint64_t bytes) {
    stack_bytes.fetch_add(bytes, std::memory_order_relaxed);
    stack_count.fetch_add(1, std::memory_order_relaxed);
}

void restart_refusals_after_fork() {
    is_taken.store(false);
    state = {};
    memory_burst.count.store(0);
    other_burst.count.store(0);
}

}  // namespace gputrace::shim
