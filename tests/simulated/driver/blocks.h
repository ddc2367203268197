// The devices' capacity, and the ranges of addresses that calls have handed out.
#pragma once

#include "tests/simulated/driver/state.h"

namespace simulated {

using BlockEntry = std::map<CUdeviceptr, Block>::iterator;

size_t free_bytes(CUdevice device);
// Both do nothing for on_host.
CUresult charge(CUdevice device, size_t bytes);
void refund(CUdevice device, size_t bytes);

CUresult allocate_block(CUdeviceptr* address, const Block& block);
void free_block(BlockEntry entry);
// driver.blocks.end() if there is none.
BlockEntry block_holding(CUdeviceptr address);

// Returns what the pool holds unused, beyond `keep` bytes in all, to its device.
void trim_pool(CUmemoryPool pool, size_t keep);
// What any synchronization does: trims each pool to its release threshold.
void trim_pools();

// The implicit frees at a context's end, in the files that keep those records.
void free_arrays_of(CUcontext context);
void unload_modules_of(CUcontext context);

}  // namespace simulated
