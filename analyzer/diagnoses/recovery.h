// Whether a program got over a lack of device memory.
#pragma once

#include "analyzer/diagnoses/diagnoses.h"

namespace gputrace {

// It went on using the device.
bool has_got_over(const Evidence& evidence, const Failure& failure);

// PyTorch raised, nothing had piled up, and the job went on to succeed all the same.
bool was_caught_for_good(const Evidence& evidence, const Failure& failure);

}  // namespace gputrace
