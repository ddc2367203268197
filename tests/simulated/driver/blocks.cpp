#include "tests/simulated/driver/blocks.h"

#include <algorithm>

#include "tests/simulated/driver/addresses.h"
#include "tests/simulated/driver/call.h"
#include "tests/simulated/driver/settings.h"

namespace simulated {
namespace {

using enum Block::Kind;

CUresult take_from_pool(CUmemoryPool pool, size_t bytes) {
    if (bytes > pool->reserved - pool->used) {
        trim_pool(pool, 0);
        TRY(charge(pool->device, bytes));
        pool->reserved += bytes;
    }
    pool->used += bytes;
    pool->most_used = std::max(pool->most_used, pool->used);
    pool->most_reserved = std::max(pool->most_reserved, pool->reserved);
    return CUDA_SUCCESS;
}

void return_to_pool(CUmemoryPool pool, size_t bytes) {
    pool->used -= bytes;
    if (!pool->destroyed) return;
    trim_pool(pool, 0);
    if (!pool->used) delete pool;
}

}  // namespace

size_t free_bytes(CUdevice device) {
    size_t taken = settings().used_elsewhere + driver.devices[device].used;
    return settings().capacity - std::min(taken, settings().capacity);
}

CUresult charge(CUdevice device, size_t bytes) {
    if (device == on_host) return CUDA_SUCCESS;
    if (bytes > free_bytes(device))
        for (CUmemoryPool pool : driver.pools)
            if (pool->device == device) trim_pool(pool, 0);
    if (bytes > free_bytes(device)) return CUDA_ERROR_OUT_OF_MEMORY;
    driver.devices[device].used += bytes;
    return CUDA_SUCCESS;
}

void refund(CUdevice device, size_t bytes) {
    if (device != on_host) driver.devices[device].used -= bytes;
}

CUresult allocate_block(CUdeviceptr* address, const Block& block) {
    if (!address || !block.bytes) return CUDA_ERROR_INVALID_VALUE;
    CUdeviceptr start = take_addresses(block.bytes);
    if (!start) return CUDA_ERROR_OUT_OF_MEMORY;
    CUresult result = CUDA_SUCCESS;
    if (block.kind == linear) result = charge(block.device, block.bytes);
    if (block.kind == pooled) result = take_from_pool(block.pool, block.bytes);
    if (result) {
        give_back_addresses(start, block.bytes);
        return result;
    }
    driver.blocks.emplace(start, block);
    return answer(address, start);
}

void free_block(BlockEntry entry) {
    auto [address, block] = *entry;
    driver.blocks.erase(entry);
    if (block.kind == linear || block.kind == graph) refund(block.device, block.bytes);
    if (block.kind == pooled) return_to_pool(block.pool, block.bytes);
    // A graph's allocation has the same address at every launch.
    if (block.kind != graph && block.kind != registered) give_back_addresses(address, block.bytes);
}

BlockEntry block_holding(CUdeviceptr address) {
    auto entry = driver.blocks.upper_bound(address);
    if (entry == driver.blocks.begin()) return driver.blocks.end();
    --entry;
    return address - entry->first < entry->second.bytes ? entry : driver.blocks.end();
}

void trim_pool(CUmemoryPool pool, size_t keep) {
    size_t reserved = std::clamp<size_t>(keep, pool->used, pool->reserved);
    refund(pool->device, pool->reserved - reserved);
    pool->reserved = reserved;
}

void trim_pools() {
    for (CUmemoryPool pool : driver.pools) trim_pool(pool, pool->release_threshold);
}

}  // namespace simulated
