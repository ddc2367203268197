// Every call that the hooks make to the driver on their own account:
//
//   cuCtxGetCurrent       for each driver call
//   cuCtxGetDevice        once per context
//   cuStreamIsCapturing   for each stream-ordered allocation
//   cuDeviceGetUuid, cuDeviceGetName, cuDeviceTotalMem   once per device
//
// None initializes CUDA, waits for the device or clears an error, and all are legal during graph capture.
#pragma once

#include <cuda.h>

#include <cstdint>

#include "shim/format/records.h"

namespace gputrace::interposers {

struct Place {
    uint64_t context = 0;
    int16_t device = format::kUnknownDevice;
};

// Called by the driver's hooks. Until then there is nobody to ask.
void notice_driver();

Place current_place();
bool is_capturing(CUstream stream);

// Makes sure that the trace says which card this is. Null if it cannot.
format::DeviceRecord* describe_device(int16_t device);

// What the context hooks see, so that it need not be asked. A context whose creation was not seen is
// its device's primary one.
void remember_context(uint64_t context, int16_t device, bool is_primary);
void forget_context(uint64_t context);
uint64_t primary_context(int16_t device);

}  // namespace gputrace::interposers
