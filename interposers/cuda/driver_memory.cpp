// Linear, pinned, array and stream-ordered memory. IPC and external memory are another process's to count.
#include <cudaTypedefs.h>

#include <algorithm>

#include "interposers/cuda/cuda_call.h"
#include "shim/containers/handle_map.h"

namespace gputrace::interposers {
namespace {

// A pool's device, or kUnknownDevice for one of host memory.
constinit shim::HandleMap<int16_t, 1 << 16> device_by_pool{};

// Formats that are compressed or have their own channels count as one byte a channel.
uint64_t bytes_per_element(CUarray_format format, unsigned channels) {
    switch (format) {
        case CU_AD_FORMAT_UNSIGNED_INT16:
        case CU_AD_FORMAT_SIGNED_INT16:
        case CU_AD_FORMAT_HALF: return 2 * channels;
        case CU_AD_FORMAT_UNSIGNED_INT32:
        case CU_AD_FORMAT_SIGNED_INT32:
        case CU_AD_FORMAT_FLOAT: return 4 * channels;
        default: return channels;
    }
}

uint64_t bytes_of(const CUDA_ARRAY_DESCRIPTOR* shape) {
    return shape == nullptr ? 0
                            : shape->Width * std::max<size_t>(shape->Height, 1) *
                                  bytes_per_element(shape->Format, shape->NumChannels);
}

uint64_t bytes_of(const CUDA_ARRAY3D_DESCRIPTOR* shape, unsigned levels = 1) {
    // These get their memory later, from cuMemCreate.
    if (shape == nullptr || (shape->Flags & (CUDA_ARRAY3D_SPARSE | CUDA_ARRAY3D_DEFERRED_MAPPING)) != 0)
        return 0;
    const bool has_layers = (shape->Flags & (CUDA_ARRAY3D_LAYERED | CUDA_ARRAY3D_CUBEMAP)) != 0;
    uint64_t elements = 0;
    for (unsigned level = 0; level < std::clamp(levels, 1U, 32U); ++level) {
        const auto halved = [](size_t extent, unsigned times) {
            return std::max<size_t>(extent >> times, 1);
        };
        elements += halved(shape->Width, level) * halved(shape->Height, level) *
                    halved(shape->Depth, has_layers ? 0 : level);
        if ((std::max({shape->Width, shape->Height, has_layers ? 0 : shape->Depth}) >> level) <= 1) break;
    }
    return elements * bytes_per_element(shape->Format, shape->NumChannels);
}

CUresult create_array(auto real, auto* out, const auto* shape, auto... levels) {
    return acquire_into(real, Resource::device_memory, kArray, bytes_of(shape, levels...), out, shape,
                        levels...);
}

// It belongs to no context. During capture the call only adds a node to a graph.
GPUTRACE_INLINE CUresult allocate_in_order(auto real, CUmemoryPool pool, CUdeviceptr* out, size_t bytes,
                                           auto... rest) {
    const auto describe = [&](Acquisition& acquired, bool succeeded) {
        CUstream stream = stream_of(real.hook, rest...);
        const int16_t* of_pool = pool != nullptr ? device_by_pool.find(address_of(pool)) : nullptr;
        const int16_t of_stream = shim::device_of(handle_in(kStream, stream));
        acquired.device = of_pool != nullptr                    ? *of_pool
                          : of_stream != format::kUnknownDevice ? of_stream
                                                                : acquired.device;
        if (of_pool != nullptr && *of_pool == format::kUnknownDevice)
            acquired.resource = Resource::pinned_memory;
        acquired.owner = 0;
        if (succeeded && is_capturing(stream)) return shim::count_loss(format::Loss::graph_allocations);
        if (succeeded) acquired.handle = handle_at(kPointer, out);
    };
    return acquire(real, Resource::device_memory, bytes, describe, out, bytes, rest...);
}

CUresult allocate_async(auto real, CUdeviceptr* out, size_t bytes, CUstream stream) {
    return allocate_in_order(real, nullptr, out, bytes, stream);
}

CUresult allocate_from_pool(auto real, CUdeviceptr* out, size_t bytes, CUmemoryPool pool, CUstream stream) {
    return allocate_in_order(real, pool, out, bytes, pool, stream);
}

int16_t device_named_by(CUdevice device) { return int16_t(device); }

int16_t device_named_by(const CUmemPoolProps* pool) {
    return pool != nullptr && pool->location.type == CU_MEM_LOCATION_TYPE_DEVICE ? int16_t(pool->location.id)
                                                                                 : format::kUnknownDevice;
}

CUresult get_pool(auto real, CUmemoryPool* out, auto where) {
    const CUresult result = span(real, out, where);
    if (result != CUDA_SUCCESS || out == nullptr || *out == nullptr) return result;
    const int16_t* known = device_by_pool.find(address_of(*out));
    if (known == nullptr || *known != device_named_by(where))
        device_by_pool.insert(address_of(*out), device_named_by(where));
    return result;
}

// What was allocated from it stays until it is freed.
CUresult destroy_pool(auto real, CUmemoryPool pool) {
    device_by_pool.erase(address_of(pool));
    return span(real, pool);
}

}  // namespace

// clang-format off
GPUTRACE_DRIVER_HOOK(cuMemAlloc, cuMemAlloc_v2, PFN_cuMemAlloc_v3020, allocate_linear)
GPUTRACE_DRIVER_HOOK(cuMemAllocManaged, cuMemAllocManaged, PFN_cuMemAllocManaged_v6000, allocate_linear)
GPUTRACE_DRIVER_HOOK(cuMemAllocPitch, cuMemAllocPitch_v2, PFN_cuMemAllocPitch_v3020, allocate_pitched)
GPUTRACE_DRIVER_HOOK(cuMemFree, cuMemFree_v2, PFN_cuMemFree_v3020, release<kPointer>)

GPUTRACE_DRIVER_STREAM_HOOK(cuMemAllocAsync, cuMemAllocAsync, _ptsz, PFN_cuMemAllocAsync_v11020, allocate_async)
GPUTRACE_DRIVER_STREAM_HOOK(cuMemAllocFromPoolAsync, cuMemAllocFromPoolAsync, _ptsz, PFN_cuMemAllocFromPoolAsync_v11020, allocate_from_pool)
GPUTRACE_DRIVER_STREAM_HOOK(cuMemFreeAsync, cuMemFreeAsync, _ptsz, PFN_cuMemFreeAsync_v11020, release<kPointer>)
GPUTRACE_DRIVER_HOOK(cuMemPoolCreate, cuMemPoolCreate, PFN_cuMemPoolCreate_v11020, get_pool)
GPUTRACE_DRIVER_HOOK(cuDeviceGetDefaultMemPool, cuDeviceGetDefaultMemPool, PFN_cuDeviceGetDefaultMemPool_v11020, get_pool)
GPUTRACE_DRIVER_HOOK(cuDeviceGetMemPool, cuDeviceGetMemPool, PFN_cuDeviceGetMemPool_v11020, get_pool)
GPUTRACE_DRIVER_HOOK(cuMemPoolDestroy, cuMemPoolDestroy, PFN_cuMemPoolDestroy_v11020, destroy_pool)

GPUTRACE_DRIVER_HOOK(cuMemAllocHost, cuMemAllocHost_v2, PFN_cuMemAllocHost_v3020, allocate_pinned)
GPUTRACE_DRIVER_HOOK(cuMemHostAlloc, cuMemHostAlloc, PFN_cuMemHostAlloc_v2020, allocate_pinned)
GPUTRACE_DRIVER_HOOK(cuMemFreeHost, cuMemFreeHost, PFN_cuMemFreeHost_v2000, release<kHostPointer>)
GPUTRACE_DRIVER_HOOK(cuMemHostRegister, cuMemHostRegister, PFN_cuMemHostRegister_v6050, pin)
GPUTRACE_DRIVER_HOOK(cuMemHostRegister, cuMemHostRegister_v2, PFN_cuMemHostRegister_v6050, pin)
GPUTRACE_DRIVER_HOOK(cuMemHostUnregister, cuMemHostUnregister, PFN_cuMemHostUnregister_v4000, release<kHostPointer>)

GPUTRACE_DRIVER_HOOK(cuArrayCreate, cuArrayCreate_v2, PFN_cuArrayCreate_v3020, create_array)
GPUTRACE_DRIVER_HOOK(cuArray3DCreate, cuArray3DCreate_v2, PFN_cuArray3DCreate_v3020, create_array)
GPUTRACE_DRIVER_HOOK(cuMipmappedArrayCreate, cuMipmappedArrayCreate, PFN_cuMipmappedArrayCreate_v5000, create_array)
GPUTRACE_DRIVER_HOOK(cuArrayDestroy, cuArrayDestroy, PFN_cuArrayDestroy_v2000, release<kArray>)
GPUTRACE_DRIVER_HOOK(cuMipmappedArrayDestroy, cuMipmappedArrayDestroy, PFN_cuMipmappedArrayDestroy_v5000, release<kArray>)
// clang-format on

}  // namespace gputrace::interposers
