#include "shim/faults/unmappings.h"

#include <csignal>
#include <iterator>

#include "shim/faults/crash.h"
#include "shim/faults/stack_allowance.h"
#include "shim/host/quiet_call.h"
#include "shim/system/fixed_string.h"

namespace gputrace::shim {
namespace {

struct Entry {
    uint64_t ticket;  // commit
    uint32_t generation;
    uintptr_t begin;
    uintptr_t end;
    format::UnmappingRecord record;
};

constinit Entry entries[128]{};
// relaxed: it only hands out places.
constinit std::atomic<uint64_t> last_ticket{};

constinit StackAllowance<512> allowance{};

// A coroutine library gives up its copy of a stack in mid-switch, when Python's frames lead nowhere.
bool may_be_in_mid_switch(const Unmapping& unmapping) {
    constexpr uintptr_t kLargerThanSavedStacks = 1 << 20;
    return (unmapping.is_block && unmapping.end - unmapping.begin < kLargerThanSavedStacks) ||
           (unmapping.origin == format::StackId::none && has_met_greenlet.load());
}

format::StackId stack_of(Thread& thread, const arch::Frame* frame, const Unmapping& unmapping) {
    if (!allowance.has_room()) return format::StackId::none;
    // The native walk comes first, since it may be the one to meet greenlet.
    const format::StackId native = thread.stacks.capture(frame);
    return allowance.count(may_be_in_mid_switch(unmapping) ? native : capture_stack(thread, frame));
}

// False if another thread is writing it, or has gone round and reused it.
bool read_entry(uint64_t ticket, Entry& copy) {
    Entry& entry = entries[ticket % std::size(entries)];
    // acquire, both: they pair with commit and withdraw.
    if (std::atomic_ref(entry.ticket).load(std::memory_order_acquire) != ticket) return false;
    copy = entry;
    std::atomic_thread_fence(std::memory_order_acquire);
    return std::atomic_ref(entry.ticket).load(std::memory_order_relaxed) == ticket;
}

}  // namespace

void note_unmapping(const arch::Frame* frame, const Unmapping& unmapping) {
    if (unmapping.begin == 0 || unmapping.end <= unmapping.begin || !notes_for_crashes()) return;
    const QuietCall call(frame);
    if (!call) return;
    const format::StackId stack = stack_of(call.thread(), frame, unmapping);
    const uint64_t ticket = last_ticket.fetch_add(1, std::memory_order_relaxed) + 1;
    Entry& entry = entries[ticket % std::size(entries)];
    withdraw(entry.ticket);
    entry.generation = fork_generation;
    entry.begin = unmapping.begin;
    entry.end = unmapping.end;
    entry.record.time = QuietCall::time();
    entry.record.bytes = unmapping.end - unmapping.begin;
    entry.record.stack = stack;
    entry.record.origin = unmapping.origin;
    entry.record.tid = call.thread().tid;
    copy_text(entry.record.call, unmapping.call);
    copy_text(entry.record.name, unmapping.name);
    commit(entry.ticket, ticket);
}

void describe_unmapping(format::CrashRecord& record) {
    const uint64_t last = last_ticket.load(std::memory_order_relaxed);
    for (uint64_t ticket = last; ticket != 0 && last - ticket < std::size(entries); --ticket) {
        Entry entry{};
        if (!read_entry(ticket, entry) || record.address < entry.begin || record.address >= entry.end)
            continue;
        // The thread of an earlier one is the parent's.
        if (entry.generation != fork_generation || entry.record.stack == format::StackId::none) return;
        // Data may have been mapped where a library's code was, and that cannot be run either.
        if (record.code != SEGV_MAPERR && std::string_view(entry.record.call) != "dlclose") return;
        const format::Ticks time = std::exchange(entry.record.time, 0);
        record.unmapping = entry.record;
        return commit(record.unmapping.time, time);
    }
}

}  // namespace gputrace::shim
