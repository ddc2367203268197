// Open descriptors by call site. One that is closed where no hook sees it does not pass for a leak, since
// its number is soon given out again.
#pragma once

#include "shim/system/arch.h"

namespace gputrace::shim {

// The kernel gives out the lowest free number, so a leak is soon past this, and a small program never is.
inline constexpr int kFirstFollowedDescriptor = 8;

void record_descriptor(const arch::Frame* frame, int number);

// Before the real call: afterwards the number can be another thread's.
void forget_descriptor(int number);
void forget_descriptors(unsigned first, unsigned last);

// The latest descriptor enters the ledger only when the next is opened, or on this call. Most are closed
// before that, and need no site.
void settle_descriptors();

void restart_descriptors_after_fork();

}  // namespace gputrace::shim
