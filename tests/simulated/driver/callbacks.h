// The thread that runs host callbacks, one at a time and in order, as the real driver's does.
#pragma once

#include "tests/simulated/driver/state.h"

namespace simulated {

// The caller holds the driver's lock.
Ticket queue_callback(const Work& work, CUstream stream);

bool has_returned(Ticket ticket);
void await_callback(Ticket ticket);

}  // namespace simulated
