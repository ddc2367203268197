// Keeps the order of each thread's CUDA calls, so that two runs can be compared from their first call.
#pragma once

#include <cstdint>

#include "shim/format/file.h"

namespace gputrace::shim {

struct Thread;

// For a call that has returned: such as the driver's beneath the runtime's, or a profiler's from its
// callback.
bool is_inside_cuda_call(const Thread& thread);

// When a call has returned. `name` is the call's own.
void add_to_cuda_sequence(Thread& thread, format::CallId call, const char* name, format::StackId stack,
                          int32_t result);

}  // namespace gputrace::shim
