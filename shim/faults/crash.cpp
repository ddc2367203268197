#include "shim/faults/crash.h"

#include <sys/statfs.h>

#include <algorithm>
#include <cstring>

#include "shim/faults/guarded.h"
#include "shim/faults/headroom.h"
#include "shim/faults/last_words.h"
#include "shim/faults/registers.h"
#include "shim/faults/shm_files.h"
#include "shim/faults/unmappings.h"
#include "shim/file/mapped_table.h"
#include "shim/host/quiet_call.h"
#include "shim/ledger.h"
#include "shim/libraries.h"
#include "shim/stacks/crowding.h"
#include "shim/system/address_map.h"
#include "shim/system/blocked_signals.h"

namespace gputrace::shim {
namespace {

using format::CrashRecord;

constinit std::atomic<int32_t> writer{};  // the tid that has the guard and these four
CrashRecord* stored;
uintptr_t stored_pc;
Fate stored_fate;
constinit std::atomic<bool> is_final{};

constinit std::atomic<int32_t> exiting_tid{};
constinit std::atomic<format::StackId> exit_stack{};

template <class Condition>
void wait_some_seconds_for(Condition is_met) {
    for (int round = 0; round < 40 && !is_met(); ++round) kernel::wait_briefly_for(is_met);
}

// The right to write the record, and the thread's state, whatever the recorder was doing with that.
class Session {
public:
    Session() {
        if (!owns_trace_file()) return;
        wait_some_seconds_for([&] {
            int32_t holder = 0;
            has_turn_ = has_turn_ || writer.compare_exchange_strong(holder, kernel::tid());
            return has_turn_ || holder == kernel::tid();
        });
        if (!has_turn_ || current_thread == nullptr) return;
        interrupted_ = std::exchange(current_thread->busy, nullptr);
        if (interrupted_ != nullptr) current_thread->stacks.forget_memos();
    }
    Session(const Session&) = delete;
    Session& operator=(const Session&) = delete;
    ~Session() {
        if (!has_turn_) return;
        if (current_thread != nullptr) current_thread->busy = interrupted_;
        writer.store(0);
    }

    // The first crash is the one that counts.
    bool may_write() const { return has_turn_ && !is_final.load(); }

    template <class Work>
    void with_thread(const arch::Frame* frame, Work work) const {
        run_guarded([&] {
            if (Thread* thread = enter_recorder(frame)) work(*thread);
        });
        if (current_thread != nullptr) leave_recorder(*current_thread);
    }

    bool is_inside(const Fault& fault, const arch::Frame* frame) const {
        bool is_inside = false;
        if (!fault.is_intact()) return false;
        with_thread(frame, [&](Thread& thread) {
            thread.stacks.capture(frame);
            is_inside = thread.stacks.is_inside(fault.frame, fault.frame->return_address);
        });
        return is_inside;
    }

private:
    // Leaving the guard would let a pending one in while the signal stack is still disabled.
    BlockedSignals blocked_;
    bool has_turn_ = false;
    const arch::Frame* interrupted_ = nullptr;
};

bool was_sent(const Fault& fault) { return fault.info->si_code <= 0; }

uintptr_t address_of(const Fault& fault) {
    return was_sent(fault) ? 0 : reinterpret_cast<uintptr_t>(fault.info->si_addr);
}

uint32_t classify(const Fault& fault) {
    if (fault.signal != SIGSEGV || was_sent(fault) || fault.info->si_code == SI_KERNEL) return 0;
    if (address_of(fault) == program_counter(*fault.context)) return format::kBadJump;
    // A call or a probe faults just below the stack pointer. A large frame has moved that off the stack.
    const uintptr_t top = stack_pointer(*fault.context);
    const bool has_overflowed = top - address_of(fault) <= arch::kPageSize || !kernel::readable(top);
    return has_overflowed ? format::kStackOverflow : 0U;
}

void describe_signal(const Fault& fault, CrashRecord& record) {
    record.signal = fault.signal;
    record.code = fault.info->si_code;
    record.address = address_of(fault);
    record.tid = kernel::tid();
    record.sender = was_sent(fault) ? fault.info->si_pid : 0;
    record.flags = classify(fault);
    record.exiting_tid = exiting_tid.load();
    record.exit_stack = exit_stack.load();
    if (record.exiting_tid != 0) record.flags |= format::kExiting;
}

bool may_be_stale(const CrashRecord& record) {
    return record.signal == SIGSEGV && (record.flags & format::kStackOverflow) == 0 &&
           (record.code == SEGV_MAPERR || (record.flags & format::kBadJump) != 0);
}

void describe_stack(Thread& thread, const Fault& fault, CrashRecord& record) {
    commit(record.stack, thread.stacks.capture(fault.frame));
    for (uint32_t i = 0; i < thread.wait_count && record.call[0] == '\0'; ++i) {
        const Thread::CallInFlight& call = thread.waits[i];
        if (call.kind == format::WaitKind::device && thread.stacks.is_inside(call.frame, call.return_address))
            copy_text(record.call, call.name);
    }
    // The frames may be half made or overwritten, which is what the guard is for.
    // acquire: as in capture_stack.
    if (const auto add_frames = add_interpreted_frames.load(std::memory_order_acquire)) {
        if (is_interpreter_finalizing()) record.flags |= format::kFinalizingPython;
        commit(record.stack, add_frames(thread, record.stack));
    }
}

void describe_file_system(Mapping& mapping, CrashRecord& record) {
    char* slash = std::strrchr(mapping.path.data(), '/');
    if (slash == nullptr) return;
    slash[1] = '\0';
    struct stat folder {};
    struct statfs system {};
    if (kernel::call(SYS_newfstatat, AT_FDCWD, mapping.path.c_str(), &folder, 0) != 0 ||
        folder.st_dev != mapping.device || kernel::call(SYS_statfs, mapping.path.c_str(), &system) != 0)
        return;
    record.file_system = {system.f_blocks * system.f_bsize,
                          (system.f_blocks - system.f_bavail) * system.f_bsize};
}

void describe_address(CrashRecord& record) {
    Mapping mapping{};
    bool is_mapped = false;
    with_spare_descriptors([&] { is_mapped = find_mapping(record.address, mapping); });
    if (mapping.end != 0) record.flags |= format::kMapsWereRead;
    if (!is_mapped) return;
    record.mapping_begin = mapping.begin;
    record.mapping_end = mapping.end;
    copy_text(record.permissions, mapping.permissions);
    copy_text(record.path, mapping.path.view());
    if (record.signal == SIGBUS) describe_file_system(mapping, record);
    if (record.file_system.limit != 0) mark_host_failure();
}

void write(const Session& session, const Fault& fault, uint32_t flags) {
    const Headroom headroom;
    run_guarded([&] {
        if (stored == nullptr) stored = append_record<CrashRecord>(format::Table::crashes, 2).record;
        if (stored == nullptr) return count_loss(format::Loss::faults);
        withdraw(stored->time);
        *stored = {};
        describe_signal(fault, *stored);
        stored->flags |= flags;
        stored_pc = program_counter(*fault.context);
        renew_anchor();
        commit(stored->time, now());
        if (may_be_stale(*stored)) describe_unmapping(*stored);
    });
    if (stored == nullptr) return;
    {
        const ReturnToCaller pretence(*fault.context, (stored->flags & format::kBadJump) != 0);
        const Unrationed unrationed;
        session.with_thread(fault.frame, [&](Thread& thread) { describe_stack(thread, fault, *stored); });
        if ((stored->flags & format::kStackOverflow) != 0) {
            session.with_thread(fault.frame, [&](Thread& thread) {
                commit(stored->outer_stack, thread.stacks.capture_outermost(fault.frame));
            });
        }
    }
    if (!was_sent(fault)) run_guarded([] { describe_address(*stored); });
    if (fault.signal == SIGABRT) run_guarded([] { read_last_words(*stored); });
    run_guarded([] { list_libraries(); });
    if (stored->file_system.limit != 0 && std::string_view(stored->path).starts_with("/dev/shm/"))
        run_guarded([] { note_shm_files(); });
}

// Whether the stored signal has only come round again.
bool repeats_stored(const Fault& fault) {
    if (stored == nullptr || stored->time == 0 || stored_fate != Fate::given_up ||
        stored->signal != fault.signal)
        return false;
    const bool is_resent = was_sent(fault) && fault.info->si_pid == kernel::pid();
    return is_resent || (stored->tid == kernel::tid() && stored_pc == program_counter(*fault.context));
}

}  // namespace

bool notes_for_crashes() {
    // A signal handler can run on a new thread before that has been given its record.
    return is_recording() && !settings.skips(Part::memory) && !settings.skips(Part::signals) &&
           (current_thread != nullptr || kernel::tid() == file_header().pid);
}

void record_crash(const Fault& fault, const Fault* outer, Fate fate) {
    // The stack walk that it interrupted may be resumed.
    if (fate != Fate::fatal && was_sent(fault) && current_thread != nullptr &&
        current_thread->busy != nullptr)
        return;
    const Session session;
    if (!session.may_write()) return;
    const Fault& cause = outer != nullptr && session.is_inside(*outer, fault.frame) ? *outer : fault;
    if (fate != Fate::fatal) {
        stored_fate = fate;
        return write(session, cause, format::kMayHaveSurvived);
    }
    is_final.store(true);
    if (repeats_stored(cause)) return commit(stored->flags, stored->flags & ~format::kMayHaveSurvived);
    write(session, cause, 0);
}

void record_exit_during(const Fault& fault, const arch::Frame* frame) {
    const Session session;
    if (session.may_write() && session.is_inside(fault, frame)) write(session, fault, format::kHandlerExited);
}

void withdraw_open_crash() {
    const Session session;
    if (session.may_write() && stored != nullptr && stored->tid == kernel::tid()) withdraw(stored->time);
}

void yield_to_crash() {
    // The first process of a namespace outlives the signals that are sent to it.
    if (is_final.load() && kernel::pid() != 1) wait_some_seconds_for([] { return false; });
}

void note_exit_handlers(const arch::Frame* frame) {
    int32_t none = 0;
    if (!exiting_tid.compare_exchange_strong(none, kernel::tid())) return;
    // A program that has never entered the recorder has no other threads to crash meanwhile.
    if (frame == nullptr || current_thread == nullptr) return;
    if (const QuietCall call(frame); call) exit_stack.store(capture_stack(call.thread(), frame));
}

void restart_crash_after_fork() {
    writer.store(0);
    stored = nullptr;
    is_final.store(false);
    exiting_tid.store(0);
    exit_stack.store(format::StackId::none);
}

}  // namespace gputrace::shim
