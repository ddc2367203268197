// Communicators, and the last operations of each, kept outside the rings.
//
// NCCL lets one thread at a time use a communicator, so the program's own order is what orders these calls.
#pragma once

#include <cstdint>

#include "shim/format/collectives.h"

namespace gputrace::shim {

struct Communicator;

// Before the call that creates it, and writes its handle to `out`. Fills in the id and state. Null if there
// is no room.
Communicator* begin_communicator(const format::CommunicatorRecord& description, const void* out);

// After that call, or the end of its group. `result` may say that it goes on in the background.
void end_creation(Communicator& communicator, int result, format::Ticks time);

// Null for a handle whose creation was not seen.
Communicator* find_communicator(uint64_t handle);

format::CommunicatorRecord& record_of(Communicator& communicator);

// Its record then stays for good, since its children are known only through it.
format::CommunicatorId make_parent(Communicator& communicator);

// What ncclCommGetAsyncError said.
void note_status(Communicator& communicator, int result);

// Before the call that destroys or aborts it.
void end_communicator(Communicator& communicator, format::CommunicatorState state, format::StackId stack,
                      format::Ticks time);

// Before the call. Fills in the communicator, position and batch, and returns the position.
uint64_t record_operation(Communicator& communicator, format::CollectiveRecord operation);

// The operation that was recorded last has failed.
void take_back_operation(Communicator& communicator, int error);

// Groups nest, and belong to a thread. What is in one starts when the outermost ends.
void begin_group();
// Before the call that ends a group, and after it.
Communicator* close_group();
void end_group(Communicator* closed, int result, format::Ticks time);

// Instead of those two, for a group that is not run.
void discard_group();

void restart_collectives_after_fork();

}  // namespace gputrace::shim
