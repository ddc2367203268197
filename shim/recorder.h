// Whether, and into which file, this process records: start-up, fork, exec and exit.
#pragma once

#include <atomic>
#include <concepts>

#include "shim/format/file.h"
#include "shim/settings.h"
#include "shim/system/arch.h"
#include "shim/thread.h"

#define GPUTRACE_THIS_FRAME static_cast<const ::gputrace::shim::arch::Frame*>(__builtin_frame_address(0))

namespace gputrace::shim {

// The kernel clears this page in a forked child. So the first hook there notices the fork, even if it
// runs in an earlier fork handler than ours, or no handlers run at all.
struct alignas(arch::kPageSize) Gate {
    std::atomic<uint32_t> parts;  // all bits but those of the skipped parts, or 0 while it is closed

    bool is_open(std::memory_order order = std::memory_order_seq_cst) const { return parts.load(order) != 0; }
};
[[gnu::visibility("hidden")]] extern Gate gate;

// Set by the shim's constructor, which runs after those of the libraries that were preloaded behind it.
inline constinit std::atomic<bool> is_constructed{};

[[gnu::cold]] Thread* enter_recorder_slowly(const arch::Frame* frame);
[[gnu::cold]] Thread* enter_recorder_slowly(const arch::Frame* frame, Part part);

// The calling thread's state, marked busy; or null if this call cannot be recorded. It takes a Part for a
// call that GPUTRACE_SKIP can leave out.
[[gnu::always_inline]] inline Thread* enter_recorder(const arch::Frame* frame,
                                                     std::same_as<Part> auto... part) {
    Thread* thread = current_thread;
    // relaxed: a thread that has its state has been through the slow path.
    const uint32_t parts = gate.parts.load(std::memory_order_relaxed);
    const bool is_open = sizeof...(part) == 0 ? parts != 0 : (... && ((parts >> unsigned(part) & 1) != 0));
    if (thread == nullptr || thread->busy != nullptr || !is_open) [[unlikely]] {
        return enter_recorder_slowly(frame, part...);
    }
    thread->busy = frame;
    // Pairs with a signal handler on this thread, which reads `busy`.
    std::atomic_signal_fence(std::memory_order_seq_cst);
    return thread;
}

[[gnu::always_inline]] inline void leave_recorder(Thread& thread) {
    // As in enter_recorder.
    std::atomic_signal_fence(std::memory_order_seq_cst);
    thread.busy = nullptr;
}

// For hooks that use lock-free tables only, and no thread state.
inline bool is_recording() {
    // acquire: pairs with the store that opens the gate.
    return gate.is_open(std::memory_order_acquire);
}

// It records, and is not the child of a vfork, which shares its parent's file.
bool owns_trace_file();

// In the child of a fork that may have run no handlers.
void notice_fork();

// The first thing that a thread made by the pthread_create hook does.
void begin_created_thread(ThreadLife& life);

// For a hook that may be the first to run, and makes no Call. True if the process records.
bool start_recording();

// Whether or not it records.
bool is_forked_child();

// For good, also in children that this process forks.
void stop_recording(format::Loss reason);

// Does nothing in the child of a vfork, which shares its parent's file.
void set_image_state(format::ImageState state, int exit_code = 0);

}  // namespace gputrace::shim
