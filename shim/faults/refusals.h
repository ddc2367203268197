// Calls that failed because something has run out.
#pragma once

#include <cstdint>

#include "shim/format/faults.h"
#include "shim/system/arch.h"

namespace gputrace::shim {

struct Thread;

struct Refused {
    const char* call;
    format::Request request;
    int error;
    uint64_t bytes = 0;
    int file = -1;  // on the file system that is full, unless that can only be /dev/shm
};

// Both record nothing unless the error is one of exhaustion. The first is for a hook that has entered
// the recorder.
void record_refusal(Thread& thread, const arch::Frame* frame, const Refused& refused);
[[gnu::cold]] void note_refusal(const arch::Frame* frame, const Refused& refused);

// So that a count of threads can be weighed against bytes of other things.
void count_thread_stack(uint64_t bytes);

void restart_refusals_after_fork();

}  // namespace gputrace::shim
