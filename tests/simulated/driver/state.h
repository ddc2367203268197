// Everything that the simulated driver knows. All of it is guarded by the lock that a Call holds.
#pragma once

// Makes cuda.h declare every variant under its exported name, so that the compiler checks our signatures.
#define __CUDA_API_VERSION_INTERNAL
#include <cuda.h>

#include <cstdint>
#include <map>
#include <unordered_set>
#include <vector>

#include "tests/simulated/driver/backlog.h"

namespace simulated {

// One operation on a stream, done at once or kept as a graph's node.
struct Work {
    enum class Kind : uint8_t { kernel, copy, fill, host_function, stream_callback, allocate, free };
    Kind kind = Kind::kernel;
    CUdeviceptr target = 0;  // or the callback
    CUdeviceptr source = 0;  // or the value to fill with, or the callback's argument
    size_t bytes = 0;
    size_t unit = 1;  // the size of the value to fill with
};

}  // namespace simulated

// The handle types of cuda.h point to these.

struct CUgraph_st {
    std::vector<simulated::Work> nodes;
};

struct CUgraphExec_st {
    std::vector<simulated::Work> nodes;
    bool frees_on_launch;
};

namespace simulated {

struct Capture {
    cuuint64_t id;
    CUstreamCaptureMode mode;
    CUstream origin;
    const void* thread;
    CUgraph graph;
    std::vector<CUstream> streams;
    bool invalidated = false;
};

}  // namespace simulated

struct CUstream_st {
    CUcontext context = nullptr;
    unsigned flags = 0;
    int priority = 0;
    cuuint64_t id = 0;
    simulated::Capture* capture = nullptr;
    simulated::Backlog backlog = {};
};

struct CUevent_st {
    CUcontext context;
    unsigned flags;
    int64_t recorded_ns = 0;
    cuuint64_t capture_id = 0;
    simulated::Backlog backlog = {};
};

struct CUctx_st {
    CUdevice device = 0;
    unsigned flags = 0;
    cuuint64_t id = 0;
    CUresult sticky_error = CUDA_SUCCESS;
    CUstream_st legacy_stream;
    simulated::Backlog backlog = {};
};

struct CUmemPoolHandle_st {
    CUdevice device = 0;  // on_host for a pool of pinned memory
    cuuint64_t used = 0, reserved = 0, most_used = 0, most_reserved = 0, release_threshold = 0;
    bool destroyed = false;
};

namespace simulated {

constexpr CUdevice on_host = -1;
constexpr int driver_version = 13000;

struct Device {
    int card = 0;  // its number before CUDA_VISIBLE_DEVICES
    size_t used = 0;
    CUctx_st primary;
    int primary_references = 0;
    CUmemPoolHandle_st default_pool;
    CUmemoryPool current_pool = nullptr;
};

struct Block {
    enum class Kind : uint8_t { linear, managed, pooled, graph, pinned, registered, borrowed, addresses };
    Kind kind;
    size_t bytes;
    CUdevice device;
    CUcontext owner = nullptr;  // whose end frees it
    CUmemoryPool pool = nullptr;
};

struct Driver {
    std::vector<Device> devices;
    std::map<CUdeviceptr, Block> blocks;
    std::unordered_set<CUcontext> contexts;  // the active ones
    std::unordered_set<CUstream> streams;
    std::unordered_set<CUevent> events;
    std::unordered_set<CUmemoryPool> pools;
    std::vector<Capture*> captures;
    cuuint64_t last_id = 0;
};

// Never destroyed: programs call CUDA from their destructors.
inline Driver& driver = *new Driver;

struct ThreadState {
    static constexpr int most_contexts = 64;
    CUcontext contexts[most_contexts];
    int depth;
    CUstream own_stream;
    CUstreamCaptureMode capture_mode;
    bool runs_callbacks;

    CUcontext current() const { return depth ? contexts[depth - 1] : nullptr; }
};

inline thread_local constinit ThreadState this_thread{};

inline bool is_device(CUdevice device) { return device >= 0 && size_t(device) < driver.devices.size(); }
inline CUdeviceptr address_of(const void* pointer) { return reinterpret_cast<CUdeviceptr>(pointer); }
inline char* pointer_to(CUdeviceptr address) { return reinterpret_cast<char*>(address); }
constexpr size_t round_up(size_t value, size_t unit) { return (value + unit - 1) / unit * unit; }

// Stores a call's result.
template <class Output, class Value>
CUresult answer(Output* output, const Value& value) {
    if (!output) return CUDA_ERROR_INVALID_VALUE;
    *output = static_cast<Output>(value);
    return CUDA_SUCCESS;
}

}  // namespace simulated
