#include "shim/children.h"

#include <sys/wait.h>

#include <csignal>

#include "shim/containers/hash_index.h"
#include "shim/faults/limits.h"
#include "shim/file/clock.h"
#include "shim/file/mapped_table.h"
#include "shim/ledger.h"
#include "shim/thread.h"

namespace gputrace::shim {
namespace {

using format::ChildRecord;

constexpr uint32_t kMostChildren = 1 << 17;

constinit RecyclingTable<ChildRecord, format::Table::children, kMostChildren, 16384> records{};
struct Child {
    std::atomic<ChildRecord*> record;
    SiteId site;
};

constinit Pool<Child, kMostChildren> children{};
constinit HashIndex unreaped{};

Stored<ChildRecord> new_record(int32_t pid, format::ThreadSerial creator, format::StackId stack,
                               format::Ticks time) {
    const auto stored = records.take();
    Child* slot = stored ? children.ensure(stored.index) : nullptr;
    if (slot == nullptr) {
        count_loss(format::Loss::children);
        return {};
    }
    slot->record.store(stored.record, std::memory_order_relaxed);
    slot->site = SiteId::none;
    withdraw(stored->pid);
    stored->creator = creator;
    stored->creation_stack = stack;
    stored->created = time;
    stored->reaped = 0;
    stored->sent_signal = 0;
    commit(stored->pid, pid);
    return stored;
}

uint32_t find_unreaped(int32_t pid) {
    return unreaped.find(hash_of(pid), [&](uint32_t i) {
        return std::atomic_ref(children[i].record.load(std::memory_order_relaxed)->pid)
                   .load(std::memory_order_relaxed) == pid;
    });
}

Stored<ChildRecord> take_unreaped(int32_t pid) {
    const uint32_t index = find_unreaped(pid);
    if (index == 0 || !unreaped.erase(hash_of(pid), index)) return {};
    credit_site(children[index].site, 1, now());
    return {index, children[index].record.load(std::memory_order_relaxed)};
}

// Then the kernel reaps them, and their ends are not seen.
bool are_children_ignored() {
    struct {
        sighandler_t handler;
        unsigned long flags;
        uint64_t rest[2];
    } action{};
    kernel::call(SYS_rt_sigaction, SIGCHLD, 0, &action, sizeof(uint64_t));
    return action.handler == SIG_IGN || (action.flags & SA_NOCLDWAIT) != 0;
}

// A handler of SIGCHLD, or another thread, can reap a child before its creator has recorded it.
bool is_unreaped(int32_t pid) {
    siginfo_t info{};
    return kernel::call(SYS_waitid, P_PID, pid, &info, WEXITED | WNOHANG | WNOWAIT, 0) == 0;
}

}  // namespace

void record_child(Thread& creator, int32_t pid, format::StackId stack, format::Ticks time) {
    // With SIGCHLD ignored, an earlier child of this pid was never waited for.
    if (const auto earlier = take_unreaped(pid)) records.give_back(earlier.index);
    if (const auto stored = new_record(pid, creator.serial, stack, time)) {
        if (!are_children_ignored() && is_unreaped(pid)) {
            children[stored.index].site =
                charge_site(format::Resource::child_process, format::kUnknownDevice, stack, 1, time);
        }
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
    // The cgroup's count of kills tells whether it was the OOM killer.
    if (WIFSIGNALED(wait_status) && WTERMSIG(wait_status) == SIGKILL) note_limits();
    reaper.mark_ordering_point(time);
}

void record_signal_to_child(const Thread& sender, int32_t pid, int signal, format::StackId stack) {
    // A group has the id of the child that leads it, as each of torchrun's ranks does.
    if (pid < -1 && pid != INT32_MIN) pid = -pid;
    const uint32_t index =
        signal == SIGTERM || signal == SIGINT || signal == SIGKILL ? find_unreaped(pid) : 0;
    if (index == 0) return;
    ChildRecord& record = *children[index].record.load(std::memory_order_relaxed);
    // Two threads can signal it at once.
    withdraw(record.sent_signal);
    commit(record.sender_tid, sender.tid);
    commit(record.sender_stack, stack);
    commit(record.sent, now());
    commit(record.sent_signal, signal);
}

void restart_children_after_fork() {
    records.abandon();
    children.abandon();
    unreaped.abandon();
}

}  // namespace gputrace::shim
