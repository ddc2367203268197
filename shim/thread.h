// The recorder's private state for one thread. It is handed on, with its lane, when the thread is gone.
#pragma once

#include <atomic>
#include <cstdint>

#include "shim/format/records.h"
#include "shim/locks/holds.h"
#include "shim/ring.h"
#include "shim/site_counts.h"
#include "shim/stacks/stack_walker.h"
#include "shim/system/arch.h"

namespace gputrace::shim {

class ThreadLife;

inline constexpr unsigned kMostCalls = 1024;

struct Thread {
    static constexpr uint64_t kPaused = 1;

    struct CallInFlight {
        const arch::Frame* frame;
        uintptr_t return_address;
        const char* name;
        format::StackId stack;
        format::WaitKind kind;
    };

    // The hook whose own code is running. It is null during the real call, which may call other hooks.
    const arch::Frame* busy;
    format::ThreadRecord* record;
    format::Ticks last_event;
    // Once it has let go of the GIL: kPaused, and then the digest of its interpreted frames. Otherwise 0.
    uint64_t paused_frames;
    format::Ticks gave_way;  // when it last let go of the GIL to wait for a Python lock
    format::ThreadSerial serial;
    int32_t tid;
    uint32_t wait_count;
    uint32_t inner_acquisitions;  // counts the driver's, so that a hook around them does not record one again
    uint32_t inner_failures;      // likewise
    bool holds_gil;
    bool is_entering_python_lock;  // the next semaphore that it takes is only that lock's insides
    Holds holds;
    CallInFlight waits[format::ThreadRecord::kWaits];
    // When the thread began, or last created or joined another. Relaxed: others only compare it.
    std::atomic<format::Ticks> since;
    Ring ring;
    ThreadLife* life;
    uint32_t index;
    uint32_t exit_rounds;
    // Written to while the file has no room, and after the thread's end.
    format::ThreadRecord spare_record;
    format::CallCounts spare_counts;
    SiteCounts sites;
    format::CallCounts* counts[kMostCalls];  // of the calls that are not counted by site
    StackWalker stacks;

    // The innermost call in flight has been left by unwinding.
    void abandon_wait();

    void mark_ordering_point(format::Ticks time) { since.store(time, std::memory_order_relaxed); }
};

// Initial-exec and with no destructor, so that using it never calls into libc.
[[gnu::tls_model("initial-exec")]] inline constinit thread_local Thread* current_thread = nullptr;

// The thread has been cancelled, or has called pthread_exit. Its stack is unwound past an interpreter's
// frames with that interpreter none the wiser, and the destructors on the way can call hooks.
[[gnu::tls_model("initial-exec")]] inline constinit thread_local std::atomic<bool> is_unwinding{};

// Once per image, before the first attach_thread.
void prepare_threads();

// State for the calling thread, which has `life` if the pthread_create hook saw it made. Null if there
// is no room.
Thread* attach_thread(ThreadLife* life);

// In a forked child, for its only thread. `survivor` is null if that had no state.
Thread* restart_threads_after_fork(Thread* survivor);

}  // namespace gputrace::shim
