// The part of the model that is about GPUs and what call sites hold.
#pragma once

#include <chrono>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "analyzer/symbols/names.h"
#include "shim/format/records.h"

namespace gputrace {

using format::FailureKind;
using format::Resource;

// Since the run began, where it is a point in time.
using Time = std::chrono::nanoseconds;

enum class ThreadId : uint32_t {};  // index in Run::threads
enum class CardId : uint32_t {};    // index in Run::cards

struct Card {
    std::string host;
    std::string uuid;  // empty if unknown, and then no two processes are taken to share it
    std::string name;
    uint64_t capacity = 0;
};

// A card as one process numbers it.
struct Device {
    CardId card{};
    int ordinal = 0;
    auto operator<=>(const Device&) const = default;
};

struct ResourceTerms {
    const char* key;  // in JSON
    const char* noun;
};

inline ResourceTerms terms_for(Resource resource) {
    switch (resource) {
        case Resource::device_memory: return {"device_memory", "device memory"};
        case Resource::tensor: return {"tensor", "tensors"};
        case Resource::pinned_memory: return {"pinned_memory", "pinned host memory"};
        case Resource::context: return {"context", "CUDA context"};
        case Resource::stream: return {"stream", "CUDA stream"};
        case Resource::event: return {"event", "CUDA event"};
        case Resource::graph: return {"graph", "CUDA graph"};
        case Resource::cublas_handle: return {"cublas_handle", "cuBLAS handle"};
        case Resource::cublaslt_handle: return {"cublaslt_handle", "cuBLASLt handle"};
        case Resource::cudnn_handle: return {"cudnn_handle", "cuDNN handle"};
        case Resource::host_memory:
        case Resource::mapped_memory: return {"host_memory", "host memory"};
        case Resource::shared_memory: return {"shared_memory", "shared memory"};
        case Resource::mapping: return {"mapping", "mapped files and address space"};
        case Resource::descriptor: return {"descriptor", "descriptor"};
        case Resource::child_process: return {"child_process", "child process"};
        case Resource::thread: break;
    }
    return {"thread", "thread"};
}

struct Sample {
    Time time{};
    uint64_t level = 0;
    uint64_t low = 0;
    uint64_t high = 0;
};

// The fields of these four are those of their records in shim/format/records.h.
struct Site {
    Resource resource = Resource::device_memory;
    std::optional<Device> device;
    StackRef stack;
    uint64_t live = 0;
    uint64_t live_count = 0;
    uint64_t acquired = 0;
    uint64_t acquired_count = 0;
    uint64_t peak = 0;
    uint64_t count_at_peak = 0;
    uint64_t rises = 0;
    uint64_t live_at_failure = 0;
    uint64_t count_at_failure = 0;
    Time first{};
    Time last_rise{};
    uint64_t first_step = 0;
    uint64_t last_rise_step = 0;
    uint64_t last_step = 0;
    std::vector<Sample> samples;  // by time
    StackRef emptied_by{};        // see SiteRecord
};

struct Failure {
    FailureKind kind = FailureKind::out_of_memory;
    std::optional<Device> device;
    std::string call;
    int32_t result = 0;
    int32_t tid = 0;
    StackRef stack;
    Time time{};
    uint64_t step = 0;
    uint64_t count = 0;
    uint64_t requested = 0;
    uint64_t allocated = 0;
    uint64_t reserved = 0;
    uint64_t later_successes = 0;
    uint64_t largest_later = 0;
    StackRef origin_stack;
    int32_t origin_pid = 0;
    int32_t origin_tid = 0;
    bool is_capped = false;
    uint32_t survived = 0;
    uint64_t later_memsets = 0;  // that succeeded, as far as the rings have them
};

struct FailedCall {
    std::string call;
    int32_t result = 0;
    int32_t tid = 0;
    StackRef stack;
    Time time{};
    uint64_t count = 0;
    uint16_t flags = 0;

    // The call that had released its handle, if the rings still have it.
    struct Release {
        std::string call;
        int32_t tid = 0;
        StackRef stack;
    };
    std::optional<Release> release;

    bool has(format::FailedCallFlag flag) const { return (flags & flag) != 0; }
};

// A process's first, or one of its last.
struct Launch {
    Time time{};
    std::optional<Device> device;
    std::string call;
    int32_t tid = 0;
    StackRef stack;
    bool is_over = false;  // as a synchronize has shown, or its age
};

// PyTorch's own total for one device of one process, at the end.
struct CachingAllocator {
    ProcessId process{};
    Device device;
    uint64_t reserved = 0;
};

// From the allocator, or mapped by the program itself.
inline bool is_host_memory(Resource resource) {
    return resource == Resource::host_memory || resource == Resource::mapped_memory;
}

}  // namespace gputrace
