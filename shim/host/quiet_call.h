// A call that is neither logged nor counted: there are too many, and the ledger has what matters of them.
#pragma once

#include "shim/call.h"
#include "shim/ledger.h"

namespace gputrace::shim {

// Spaces of ledger handles, beside CUDA's.
enum HostSpace : uint8_t { kHeapSpace = 0xf0, kMappingSpace, kDescriptorSpace };

// False if the call cannot be recorded, or the recorder's own work has caused it.
class QuietCall {
public:
    explicit QuietCall(const arch::Frame* frame)
        : frame_(frame),
          thread_(!is_recording() || (current_thread != nullptr && current_thread->busy != nullptr)
                      ? nullptr
                      : enter_recorder(frame)) {}
    QuietCall(const QuietCall&) = delete;
    QuietCall& operator=(const QuietCall&) = delete;
    ~QuietCall() {
        if (thread_ != nullptr) leave_recorder(*thread_);
    }

    explicit operator bool() const { return thread_ != nullptr; }
    Thread& thread() const { return *thread_; }

    // Keeps the clock readable for a process that logs no events.
    static format::Ticks time() {
        const format::Ticks time = now();
        keep_clock_anchored(time);
        return time;
    }

    // One Python line allocates through hundreds of native stacks, and a site for each would fill the trace.
    // So native frames are kept only for a line that is piling memory up.
    format::StackId memory_site(format::Resource resource) const {
        constexpr uint64_t kFew = 4;
        const format::StackId native = thread_->stacks.capture(frame_);
        // acquire: as in capture_stack.
        const auto add_frames = add_interpreted_frames.load(std::memory_order_acquire);
        if (add_frames == nullptr || !thread_->stacks.is_interpreting()) return native;
        const format::StackId line = add_frames(*thread_, format::StackId::none);
        if (line == format::StackId::none) return native;
        return live_count_at(resource, line) < kFew || are_host_sites_scarce() ? line
                                                                               : add_frames(*thread_, native);
    }

    // Ends a release that has succeeded, also if this is false. Python frees at its end what a loop has
    // leaked, and only the stack tells that from a clean-up.
    void release(AllocationId allocation) const {
        if (thread_ != nullptr && add_interpreted_frames.load(std::memory_order_relaxed) != nullptr &&
            empties_its_site(allocation))
            note_emptying(allocation, stack_of_release());
        end_release(allocation, true, now());
    }

private:
    // greenlet frees its copy of a stack in mid-switch, when Python's frames lead nowhere. The native walk
    // comes first, since it may be the one to meet greenlet.
    format::StackId stack_of_release() const {
        const format::StackId native = thread_->stacks.capture(frame_);
        return has_met_greenlet.load() ? native : capture_stack(*thread_, frame_);
    }

    const arch::Frame* frame_;
    Thread* thread_;
};

}  // namespace gputrace::shim
