// Whether a program got over a lack of device memory, or a sticky error.
#pragma once

#include "analyzer/diagnoses/device_ledger.h"

namespace gputrace {

// In its process; or null.
const Failure* next_sticky_error(const Run& run, const Failure& failure);

// It went on using the device.
bool has_got_over(const Run& run, const Failure& failure, const Ledger& ledger);

// PyTorch raised, nothing had piled up, and the job went on to succeed all the same.
bool was_caught_for_good(const Run& run, const Failure& failure, const Ledger& ledger);

// Its process has not failed, and the thread now waits for its next request, or does its work without the
// device.
bool has_turned_to_other_things(const Run& run, const Failure& failure, const Ledger& ledger);

// A probe or a trial that was too large ended, and another process of the job then used the device with
// success.
bool was_one_attempt(const Run& run, const Failure& failure, const Ledger& ledger);

// The process has worked for so long since, that any other cause of its end comes first.
bool is_long_past(const Run& run, const Failure& failure, const Ledger& ledger);

// Of a sticky error: the program went on in a new context, for more than a self-test on its way out.
bool was_reset_for_good(const Run& run, const Failure& failure);

}  // namespace gputrace
