#include "shim/children.h"

#include "shim/containers/hash_index.h"
#include "shim/file/clock.h"
#include "shim/file/mapped_table.h"
#include "shim/thread.h"

namespace gputrace::shim {
namespace {

using format::ChildRecord;

constexpr uint32_t kMostChildren = 1 << 17;

constinit RecyclingTable<ChildRecord, format::Table::children, kMostChildren, 16384> records{};
constinit Pool<std::atomic<ChildRecord*>, kMostChildren> record_at{};
constinit HashIndex unreaped{};

Stored<ChildRecord> new_record(int32_t pid, format::ThreadSerial creator, format::StackId stack,
                               format::Ticks time) {
    const auto stored = records.take();
    std::atomic<ChildRecord*>* slot = stored ? record_at.ensure(stored.index) : nullptr;
    if (slot == nullptr) {
        count_loss(format::Loss::children);
        return {};
    }
    slot->store(stored.record, std::memory_order_relaxed);
    withdraw(stored->pid);
    stored->creator = creator;
    stored->creation_stack = stack;
    stored->created = time;
    stored->reaped = 0;
    commit(stored->pid, pid);
    return stored;
}

Stored<ChildRecord> take_unreaped(int32_t pid) {
    const uint32_t index = unreaped.find(hash_of(pid), [&](uint32_t i) {
        return std::atomic_ref(record_at[i].load(std::memory_order_relaxed)->pid)
                   .load(std::memory_order_relaxed) == pid;
    });
    if (index == 0 || !unreaped.erase(hash_of(pid), index)) return {};
    return {index, record_at[index].load(std::memory_order_relaxed)};
}

}  // namespace

void record_child(Thread& creator, int32_t pid, format::StackId stack, format::Ticks time) {
    // With SIGCHLD ignored, an earlier child of this pid was never waited for.
    if (const auto earlier = take_unreaped(pid)) records.give_back(earlier.index);
    if (const auto stored = new_record(pid, creator.serial, stack, time)) {
        unreaped.insert(hash_of(pid), stored.index, [](uint32_t) { return false; });
    }
    creator.mark_ordering_point(now());
}

void record_reaping(Thread& reaper, int32_t pid, int wait_status, format::Ticks time) {
    auto stored = take_unreaped(pid);
    if (!stored) stored = new_record(pid, format::ThreadSerial::none, format::StackId::none, 0);
    if (stored) {
        stored->reaper = reaper.serial;
        stored->wait_status = wait_status;
        commit(stored->reaped, time);
        records.give_back(stored.index);
    }
    reaper.mark_ordering_point(time);
}

void restart_children_after_fork() {
    records.abandon();
    record_at.abandon();
    unreaped.abandon();
}

}  // namespace gputrace::shim
