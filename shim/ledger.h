// What is live, by call site and over time: device memory, handles, threads.
#pragma once

#include <cstdint>

#include "shim/format/records.h"

namespace gputrace::shim {

enum class SiteId : uint32_t { none = 0 };

// Adds to what `stack` holds. Returns none, and counts that, if there is no room.
SiteId charge_site(format::Resource resource, int16_t device, format::StackId stack, uint64_t amount,
                   format::Ticks time);
void credit_site(SiteId site, uint64_t amount, format::Ticks time);

// For resources that are later released by a handle or address.
void record_allocation(format::Resource resource, uint64_t handle, uint64_t amount, int16_t device,
                       format::StackId stack, format::Ticks time);

// A release has two halves, around the real call: another thread can be given the same handle before
// that call returns, and the call can fail. Of nested releases of one handle, the outermost counts.
enum class AllocationId : uint32_t { none = 0 };
AllocationId begin_release(format::Resource resource, uint64_t handle);
void end_release(AllocationId allocation, bool succeeded, format::Ticks time);

// A forked child owns none of its parent's resources.
void restart_ledger_after_fork();

}  // namespace gputrace::shim
