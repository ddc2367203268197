// Keeps the order of each thread's CUDA calls, so that two runs can be compared from their first call.
#pragma once

#include <cstdint>

#include "shim/format/file.h"

namespace gputrace::shim {

struct Thread;

// When a call has returned. `name` is the call's own.
void add_to_cuda_sequence(Thread& thread, format::CallId call, const char* name, format::StackId stack,
                          int32_t result);

}  // namespace gputrace::shim
