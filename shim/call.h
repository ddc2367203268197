// One intercepted call, from the hook's point of view.
#pragma once

#include <atomic>
#include <cstdint>
#include <utility>

#include "shim/file/clock.h"
#include "shim/format/records.h"
#include "shim/recorder.h"
#include "shim/settings.h"
#include "shim/thread.h"

namespace gputrace::shim {

// An intercepted function. It gets its id when it is first called.
struct CallName {
    const char* name;
    Part part;
    std::atomic<format::CallId> id{};
    std::atomic<format::TextId> text{};
};

struct Outcome {
    int32_t result;
    bool failed;
    format::Detail detail = format::Detail::none;
    uint64_t amount = 0;
};

// Set once an interpreter is known: joins its frames to a native stack.
inline std::atomic<format::StackId (*)(Thread&, format::StackId)> add_interpreted_frames;

[[gnu::always_inline]] inline format::StackId capture_stack(Thread& thread, const arch::Frame* frame) {
    const format::StackId native = thread.stacks.capture(frame);
    // acquire: pairs with the store that sets it, after all that it needs.
    const auto add_frames = add_interpreted_frames.load(std::memory_order_acquire);
    if (add_frames == nullptr || !thread.stacks.is_interpreting()) [[likely]] {
        return native;
    }
    return add_frames(thread, native);
}

// Construct it in the hook, or in a function that is inlined there: the stack starts at that frame.
// If it is false, the hook must only forward the call.
class Call {
public:
    [[gnu::always_inline]] explicit Call(CallName& name, const arch::Frame* frame = GPUTRACE_THIS_FRAME)
        : name_(name), frame_(frame), thread_(enter_recorder(frame, name.part)) {
        if (thread_ == nullptr) return;
        generation_ = fork_generation;
        stack_ = capture_stack(*thread_, frame);
        if (thread_->wait_count != 0) [[unlikely]] {
            drop_abandoned_waits(*thread_);
        }
        ++counts().count;
    }
    Call(const Call&) = delete;
    Call& operator=(const Call&) = delete;
    [[gnu::always_inline]] ~Call() {
        if (thread_ != nullptr) leave_recorder(*thread_);
    }

    explicit operator bool() const { return thread_ != nullptr; }
    Thread& thread() const { return *thread_; }
    format::StackId stack() const { return stack_; }

    // Whether this is the child of a fork that a signal handler made during the real call. Then what the
    // hook looked up before that call is void.
    bool has_forked() const { return generation_ != fork_generation; }

    // The event's time. Stamp a release before the real call and an acquisition after it, so that the
    // events of different threads sort in the order in which they took effect.
    [[gnu::always_inline]] format::Ticks stamp() { return time_ = now(); }
    void stamp(format::Ticks time) { time_ = time; }
    format::Ticks time() const { return time_; }

    // How long the call took, if it was announced.
    format::Ticks elapsed() const { return began_ == 0 || time_ < began_ ? 0 : time_ - began_; }

    // Runs the real function outside the recorder. It may never return, or return by unwinding.
    template <class Real>
    [[gnu::always_inline]] auto forward(Real real) {
        leave_recorder(*thread_);
        const auto result = real();
        thread_->busy = frame_;
        // As in enter_recorder.
        std::atomic_signal_fence(std::memory_order_seq_cst);
        return result;
    }

    // Logs that the call has begun.
    [[gnu::always_inline]] void announce(uint64_t object) {
        began_ = stamp();
        log(object, format::Phase::entered, {0, false});
    }

    // Forwards, with `wait` as what the thread is doing meanwhile, and stamps the return.
    template <class Real>
    [[gnu::always_inline]] auto block(format::Wait wait, Real real) {
        if (__builtin_expect(wait.flags & format::kSeenBusy, 0)) announce(wait.object);
        wait.since = thread_->last_event;
        wait.call = id();
        wait.lock.stack = stack_;
        const uint32_t outer = thread_->wait_count;
        if (outer < format::ThreadRecord::kWaits) [[likely]] {
            thread_->waits[outer] = {frame_, frame_->return_address, name_.name, stack_, wait.kind};
            write(thread_->record->waits[outer], wait);
            commit(thread_->record->wait_count, thread_->wait_count = outer + 1);
        }
        const auto result = forward(real);
        commit(thread_->record->wait_count, thread_->wait_count = outer);
        stamp();
        if (began_ != 0 && thread_->holds_gil && outer == 0) [[unlikely]] {
            note_time_with_gil(wait.kind, wait.lock.kind, stack_, elapsed());
        }
        return result;
    }

    // For a call that is expected to take a while.
    template <class Real>
    [[gnu::always_inline]] auto block(format::WaitKind kind, uint64_t object, uint8_t flags, Real real) {
        return block({{}, object, 0, {}, kind, uint8_t(flags | format::kSeenBusy), 0}, real);
    }

    // Logs the return, at the time of the latest stamp.
    [[gnu::always_inline]] void finish(uint64_t object, const Outcome& outcome) {
        log(object, format::Phase::returned, outcome);
        if (outcome.failed) [[unlikely]] {
            ++counts().errors;
        }
        if (began_ != 0) [[unlikely]] {
            counts().elapsed += elapsed();
        }
    }

    // For a call that is only the insides of another, which has the event.
    [[gnu::always_inline]] static void count_only(CallName& name, Thread& thread, bool failed) {
        if (enter_recorder(GPUTRACE_THIS_FRAME, name.part) == nullptr) return;
        format::CallCounts& counts = counts_of(name, thread, format::StackId::none);
        ++counts.count;
        if (failed) ++counts.errors;
        leave_recorder(thread);
    }

    // relaxed: it is only a number.
    format::CallId id() const { return name_.id.load(std::memory_order_relaxed); }

    // A library can hand a call on to its namesake in another. Then this one becomes false, and uncounted.
    void yield_to_namesake() {
        if (thread_ == nullptr || thread_->wait_count == 0) return;
        if (__builtin_strcmp(thread_->waits[thread_->wait_count - 1].name, name_.name) != 0) return;
        give_up();
    }

    // Before anything has been logged: it becomes false, and uncounted.
    [[gnu::always_inline]] void give_up() {
        --counts().count;
        leave_recorder(*std::exchange(thread_, nullptr));
    }

private:
    static format::CallCounts& counts_by_site(CallName& name, Thread& thread, format::StackId stack);
    [[gnu::cold]] static void drop_abandoned_waits(Thread& thread);
    [[gnu::cold]] static void note_time_with_gil(format::WaitKind kind, format::LockKind lock,
                                                 format::StackId stack, format::Ticks elapsed);

    // In whole words, which halves the stores.
    [[gnu::always_inline]] static void write(format::Wait& target, const format::Wait& wait) {
        const uint64_t rest = uint64_t(wait.call) | uint64_t(wait.kind) << 16 | uint64_t(wait.flags) << 24 |
                              uint64_t(uint32_t(wait.owner)) << 32;
        HoldBlock::write(target.lock, wait.lock);
        target.object = wait.object;
        target.since = wait.since;
        __builtin_memcpy(reinterpret_cast<char*>(&target) + offsetof(format::Wait, call), &rest, sizeof rest);
    }

    // Not kept across the real call: in a forked child they are others.
    [[gnu::always_inline]] format::CallCounts& counts() { return counts_of(name_, *thread_, stack_); }
    [[gnu::always_inline]] static format::CallCounts& counts_of(CallName& name, Thread& thread,
                                                                format::StackId stack) {
        format::CallCounts* counts = thread.counts[size_t(name.id.load(std::memory_order_relaxed))];
        if (counts != nullptr) [[likely]] {
            return *counts;
        }
        return counts_by_site(name, thread, stack);
    }

    [[gnu::always_inline]] void log(uint64_t object, format::Phase phase, const Outcome& outcome) {
        const uint64_t packed = format::Event::pack(id(), phase, outcome.detail, outcome.amount);
        thread_->ring.append({time_, object, stack_, outcome.result, packed});
        thread_->last_event = time_;
        keep_clock_anchored(time_);
    }

    CallName& name_;
    const arch::Frame* frame_;
    Thread* thread_;
    uint32_t generation_ = 0;
    format::StackId stack_{};
    format::Ticks time_ = 0;
    format::Ticks began_ = 0;
};

}  // namespace gputrace::shim
