// What is live, by call site and over time: memory, handles, threads, children, descriptors.
#pragma once

#include <cstdint>

#include "shim/format/records.h"
#include "shim/site_table.h"

namespace gputrace::shim {

// Adds to what `stack` holds. Returns none, and counts that, if there is no room.
SiteId charge_site(format::Resource resource, int16_t device, format::StackId stack, uint64_t amount,
                   format::Ticks time);
void credit_site(SiteId site, uint64_t amount, format::Ticks time);

// What a resource is later released by. Values of different spaces can be equal.
struct Handle {
    uint8_t space;
    uint64_t value;
};

struct Acquisition {
    format::Resource resource;
    Handle handle;
    uint64_t amount;
    int16_t device = format::kUnknownDevice;
    uint64_t owner = 0;  // what takes it along when it goes, or 0
};

void record_allocation(const Acquisition& acquisition, format::StackId stack, format::Ticks time);

// The device of a live allocation.
int16_t device_of(Handle handle);

// Releases what `owner` had by `time`.
void release_owned(uint64_t owner, format::Ticks time);

// Notes what each of the device's sites holds now, and returns the ledger's step.
uint64_t mark_failure(int16_t device);

// The same for the sites of threads and of the host's resources.
void mark_host_failure();

// How many the stack holds of one of the host's resources.
uint64_t live_count_at(format::Resource resource, format::StackId stack);

// For an acquisition that was over too soon to be worth a site.
void count_host_step();

// A release has two halves, around the real call: another thread can be given the same handle before
// that call returns, and the call can fail. Of nested releases of one handle, the outermost counts.
enum class AllocationId : uint32_t { none = 0 };
AllocationId begin_release(Handle handle);
void end_release(AllocationId allocation, bool succeeded, format::Ticks time);

// Between the two halves.
struct Holding {
    format::Resource resource;
    format::StackId stack;
    uint64_t amount;
};
Holding holding_of(AllocationId allocation);

// Also between them. Whether this release is the one for SiteRecord::emptied_by.
bool empties_its_site(AllocationId allocation);
void note_emptying(AllocationId allocation, format::StackId stack);

// A forked child owns none of its parent's resources.
void restart_ledger_after_fork();

}  // namespace gputrace::shim
