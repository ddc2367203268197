// The trace format: what call sites hold, devices, and their failures.
#pragma once

#include <cstdint>

#include "shim/format/file.h"

namespace gputrace::format {

enum class Resource : uint16_t {
    device_memory = 1,
    cublas_handle,
    thread,
    tensor,  // a framework's share of device_memory that it has handed out
    pinned_memory,
    context,
    stream,
    event,
    cublaslt_handle,
    cudnn_handle,
    host_memory,    // from malloc. Sampled: amounts are estimates, and counts are of samples
    mapped_memory,  // private, anonymous and writable
    shared_memory,  // mappings of it
    mapping,        // any other: of a file, or a reservation of addresses
    descriptor,
    child_process,  // until it is waited for
    graph,          // an executable one
};
constexpr bool is_measured_in_bytes(Resource resource) {
    return resource == Resource::device_memory || resource == Resource::tensor ||
           resource == Resource::pinned_memory ||
           (resource >= Resource::host_memory && resource <= Resource::mapping);
}

// These have a clock of steps to themselves: every program acquires them all the time.
constexpr bool is_of_the_host(Resource resource) {
    return resource >= Resource::host_memory && resource <= Resource::child_process;
}

// A device is the process's own ordinal for it.
inline constexpr int16_t kUnknownDevice = -1;

// What a site held over one stretch of time, in bytes for memory and otherwise as a count.
struct Sample {
    Ticks time;      // of the stretch's last change
    uint64_t level;  // after that change
    uint64_t low;
    uint64_t high;
};

// Table::sites: what one stack has acquired of one resource. When `samples` is full, neighbours are
// merged in place, so a kill can leave some twice or out of order: sort them by time.
struct SiteRecord {
    static constexpr unsigned kSamples = 60;
    Resource resource;  // commit
    int16_t device;
    StackId stack;
    uint64_t live;
    uint64_t live_count;
    uint64_t acquired;
    uint64_t acquired_count;
    uint64_t peak;
    uint64_t rises;  // how often `peak` was raised
    Ticks first;
    Ticks last_rise;
    // The image's acquisitions, numbered from 1: a clock that counts repetitions. See is_of_the_host.
    uint64_t first_step;
    uint64_t last_rise_step;
    uint64_t last_step;
    uint32_t sample_count;
    uint32_t coarseness;       // a stretch is 2^coarseness ticks
    uint64_t live_at_failure;  // at the device's FailureRecord::time, or the latest refusal or crash
    uint64_t count_at_failure;
    uint64_t count_at_peak;
    Sample samples[kSamples];
    // Of a host's resource in a Python process: the release that first took it below half of `peak`.
    StackId emptied_by;
    uint32_t unused;
};
static_assert(sizeof(SiteRecord) == 2056);

// Table::allocations: one live allocation or handle.
struct AllocationRecord {
    uint64_t handle;  // commit
    uint64_t amount;
    Ticks time;
    uint32_t site;  // index in Table::sites
    uint32_t unused;
};
static_assert(sizeof(AllocationRecord) == 32);

// Table::devices. The UUID is what tells which processes use one card.
struct DeviceRecord {
    uint16_t is_valid;  // commit
    int16_t device;
    uint32_t unused;
    uint64_t capacity;  // 0 if unknown, as are an empty name and a zero UUID
    uint8_t uuid[16];
    char name[64];
    // A caching allocator's own totals: what it has handed out, and what it has taken from the driver.
    uint64_t allocated;
    uint64_t reserved;
    uint8_t padding[16];
};
static_assert(sizeof(DeviceRecord) == 128);

enum class FailureKind : uint16_t {
    out_of_memory = 1,  // the latest on each device
    sticky_error,       // the first: every later call fails too
    after_fork,         // the first call to fail because an ancestor had initialized CUDA
};

// Table::failures.
struct FailureRecord {
    FailureKind kind;  // commit
    int16_t device;
    CallId call;
    uint16_t is_capped;  // out_of_memory: PyTorch refused, and the driver had not
    int32_t result;
    int32_t tid;
    StackId stack;
    ThreadSerial thread;
    Ticks time;
    uint64_t step;  // see SiteRecord::first_step

    // out_of_memory
    uint64_t count;      // of such failures, this one included
    uint64_t requested;  // 0 if unknown
    uint64_t allocated;  // DeviceRecord's, at the time
    uint64_t reserved;
    uint64_t later_successes;  // of that thread on that device
    uint64_t largest_later;

    // after_fork: who initialized CUDA
    StackId origin_stack;
    int32_t origin_pid;
    int32_t origin_tid;

    uint32_t survived;  // out_of_memory: how many of them came after a launch by the failing thread
};
static_assert(sizeof(FailureRecord) == 104);

enum FailedCallFlag : uint16_t {
    kAcquiring = 1,
    kReleasing = 2,
    kOfLibrary = 4,  // `result` is a status of cuBLAS or cuDNN
    kWentOn = 8,     // a later call of that thread succeeded, and did more than tidy up
};

// Table::failed_calls: the last few of the program's CUDA calls to fail in a way that has no FailureKind.
// One record counts all with its thread, call, stack and result, and the rest is of the latest.
struct FailedCallRecord {
    Ticks time;  // commit
    uint64_t object;
    uint64_t count;
    StackId stack;
    int32_t result;
    int32_t tid;
    CallId call;
    uint16_t flags;
};
static_assert(sizeof(FailedCallRecord) == 40);

// What a LaunchRecord tells. A synchronize that succeeded shows that what came before its `time` ended well.
// The process's first launch is kept when it is no longer among the last.
enum class LaunchKind : uint8_t { launch, stream_settled, device_settled, first_launch };

// The values of LaunchRecord::stream that are no handles, as in cuda.h. Zero is the legacy stream too.
inline constexpr uint64_t kLegacyStream = 1;
inline constexpr uint64_t kPerThreadStream = 2;

// About as far as the driver lets the host run ahead of the device.
inline constexpr uint32_t kLaunchesKept = 1024;

// Table::launches: the first and last launches and the last synchronizes, in no order, up to a sticky error.
struct LaunchRecord {
    Ticks time;  // commit
    uint64_t stream;
    StackId stack;
    int32_t tid;
    CallId call;
    int16_t device;
    LaunchKind kind;
    uint8_t context;             // a hash of it
    uint16_t destroyed_streams;  // so far: after one more, `stream` may name another
};
static_assert(sizeof(LaunchRecord) == 32);

}  // namespace gputrace::format
