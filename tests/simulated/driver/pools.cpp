// Stream-ordered memory and its pools.
#include "tests/simulated/driver/addresses.h"
#include "tests/simulated/driver/blocks.h"
#include "tests/simulated/driver/stream.h"

using namespace simulated;

namespace {

CUresult check(CUmemoryPool pool) {
    return driver.pools.contains(pool) ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

// Without a pool, from the current one of the stream's device, which need not be the current device.
CUresult allocate(const Call& call, CUdeviceptr* address, size_t bytes, CUmemoryPool pool, CUstream stream) {
    if (!address) return CUDA_ERROR_INVALID_VALUE;
    TRY(resolve_for_work(call, stream));
    if (!bytes) return answer(address, 0);
    if (!pool) pool = driver.devices[stream->context->device].current_pool;
    if (!stream->capture)
        return allocate_block(address, {Block::Kind::pooled, bytes, pool->device, nullptr, pool});

    CUdeviceptr start = take_addresses(bytes);
    if (!start) return CUDA_ERROR_OUT_OF_MEMORY;
    *address = start;
    return perform(stream, {.kind = Work::Kind::allocate, .target = start, .bytes = bytes});
}

CUresult free_in_order(const Call& call, CUdeviceptr address, CUstream stream) {
    TRY(resolve_for_work(call, stream));
    if (!address) return CUDA_SUCCESS;
    // A graph may free only what a graph allocated.
    auto entry = driver.blocks.find(address);
    if (stream->capture && entry != driver.blocks.end() && entry->second.kind != Block::Kind::graph)
        return CUDA_ERROR_INVALID_VALUE;
    return perform(stream, {.kind = Work::Kind::free, .target = address});
}

cuuint64_t* counter_of(CUmemoryPool pool, CUmemPool_attribute attribute) {
    switch (attribute) {
        case CU_MEMPOOL_ATTR_RELEASE_THRESHOLD: return &pool->release_threshold;
        case CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT: return &pool->reserved;
        case CU_MEMPOOL_ATTR_RESERVED_MEM_HIGH: return &pool->most_reserved;
        case CU_MEMPOOL_ATTR_USED_MEM_CURRENT: return &pool->used;
        case CU_MEMPOOL_ATTR_USED_MEM_HIGH: return &pool->most_used;
        default: return nullptr;  // one of the switches that allow reuse, which are always on
    }
}

}  // namespace

API_WITH_TWIN(cuMemAllocAsync, , _ptsz, 11020, (CUdeviceptr * address, size_t bytes, CUstream stream),
              allocate(call, address, bytes, nullptr, stream));
API_WITH_TWIN(cuMemAllocFromPoolAsync, , _ptsz, 11020,
              (CUdeviceptr * address, size_t bytes, CUmemoryPool pool, CUstream stream),
              check(pool) ? check(pool) : allocate(call, address, bytes, pool, stream));
API_WITH_TWIN(cuMemFreeAsync, , _ptsz, 11020, (CUdeviceptr address, CUstream stream),
              free_in_order(call, address, stream));

API(cuMemPoolCreate, , 11020, (CUmemoryPool * pool, const CUmemPoolProps* properties)) {
    ENTER(init);
    if (!pool || !properties || !properties->location.type) return CUDA_ERROR_INVALID_VALUE;
    bool on_device = properties->location.type == CU_MEM_LOCATION_TYPE_DEVICE;
    if (on_device && !is_device(properties->location.id)) return CUDA_ERROR_INVALID_VALUE;
    *pool = new CUmemPoolHandle_st{.device = on_device ? properties->location.id : on_host};
    driver.pools.insert(*pool);
    return CUDA_SUCCESS;
}

// Its live allocations stay valid, and the last one's free ends the pool.
API(cuMemPoolDestroy, , 11020, (CUmemoryPool pool)) {
    ENTER(init);
    TRY(check(pool));
    for (Device& device : driver.devices) {
        if (pool == &device.default_pool) return CUDA_ERROR_INVALID_VALUE;
        if (pool == device.current_pool) device.current_pool = &device.default_pool;
    }
    driver.pools.erase(pool);
    pool->destroyed = true;
    trim_pool(pool, 0);
    if (!pool->used) delete pool;
    return CUDA_SUCCESS;
}

API(cuMemPoolTrimTo, , 11020, (CUmemoryPool pool, size_t keep)) {
    ENTER(init);
    TRY(check(pool));
    trim_pool(pool, keep);
    return CUDA_SUCCESS;
}

API(cuMemPoolGetAttribute, , 11020, (CUmemoryPool pool, CUmemPool_attribute attribute, void* value)) {
    ENTER(init);
    TRY(check(pool));
    cuuint64_t* counter = counter_of(pool, attribute);
    return counter ? answer(static_cast<cuuint64_t*>(value), *counter) : answer(static_cast<int*>(value), 1);
}

API(cuMemPoolSetAttribute, , 11020, (CUmemoryPool pool, CUmemPool_attribute attribute, void* value)) {
    ENTER(init);
    TRY(check(pool));
    cuuint64_t* counter = counter_of(pool, attribute);
    if (!value || counter == &pool->used || counter == &pool->reserved) return CUDA_ERROR_INVALID_VALUE;
    if (counter) *counter = *static_cast<cuuint64_t*>(value);
    return CUDA_SUCCESS;
}

API_NEEDING(init, cuMemPoolSetAccess, , 11020, (CUmemoryPool pool, const CUmemAccessDesc*, size_t),
            check(pool));
API_NEEDING(init, cuDeviceGetDefaultMemPool, , 11020, (CUmemoryPool * pool, CUdevice device),
            is_device(device) ? answer(pool, &driver.devices[device].default_pool)
                              : CUDA_ERROR_INVALID_DEVICE);
API_NEEDING(init, cuDeviceGetMemPool, , 11020, (CUmemoryPool * pool, CUdevice device),
            is_device(device) ? answer(pool, driver.devices[device].current_pool)
                              : CUDA_ERROR_INVALID_DEVICE);

API(cuDeviceSetMemPool, , 11020, (CUdevice device, CUmemoryPool pool)) {
    ENTER(init);
    TRY(check(pool));
    if (!is_device(device) || pool->device != device) return CUDA_ERROR_INVALID_VALUE;
    return answer(&driver.devices[device].current_pool, pool);
}
