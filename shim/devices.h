// What is known of each device, what failed on it, and what was launched last.
#pragma once

#include <cstdint>

#include "shim/format/records.h"

namespace gputrace::shim {

inline constexpr int kMostDevices = 64;

// `describe` fills in a new record. Null for an unknown device, or if there is no room.
format::DeviceRecord* device_record(int16_t device, void (*describe)(format::DeviceRecord&));

// Of any kind but a sticky error. Fills in the rest of `failure`, and stores it unless an earlier one of its
// kind is the one to keep.
void record_failure(format::FailureRecord failure);

// An allocation has succeeded, which may show that a failure was only a first try. Returns the stack of
// that try if this is its repetition: a pool retries from another line, on behalf of the same call site.
format::StackId note_success(int16_t device, format::ThreadSerial thread, uint64_t bytes);

// Keeps the launches before it. Recording goes on once that context has gone, and a launch has then
// succeeded.
void record_sticky_error(const format::FailureRecord& failure, uint64_t context);
void note_context_loss(uint64_t context);
void note_successful_launch();

// A launch as of its return, a synchronize that succeeded as of its beginning, or a finished event's mark.
void record_launch(const format::LaunchRecord& launch);

void restart_devices_after_fork();

}  // namespace gputrace::shim
