// Crashes and refused calls: what the rest of the recorder tells the code in faults/ and host/.
#pragma once

#include <atomic>

#include "shim/system/arch.h"

namespace gputrace::shim {

void start_watching_faults();
void restart_faults_after_fork();

// The calling thread is about to end the process, with or without running the exit handlers.
void before_exit(const arch::Frame* frame, int status, bool runs_handlers);

// The child of a vfork has its parent's memory, but descriptors and signal handlers of its own.
[[gnu::tls_model("initial-exec")]] inline constinit thread_local bool is_vfork_child = false;

// Another library has taken vfork over, so nothing sets that.
inline constinit std::atomic<bool> is_vfork_wrapped{};

// For a process that is recording.
bool may_be_vfork_child();

}  // namespace gputrace::shim
