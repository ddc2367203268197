// Memory from cuMemCreate is freed when its last handle and its last mapping are both gone. The driver
// may give its handle to another allocation before then, so the ledger knows it by a number of ours.
#include <cudaTypedefs.h>

#include "interposers/cuda/cuda_call.h"
#include "shim/containers/handle_map.h"

namespace gputrace::interposers {
namespace {

constexpr uint32_t kMostBlocks = 1 << 20;

// Changed through atomic_ref: threads can map and unmap one block at once.
struct Block {
    uint32_t references;  // handles and mappings
    uint32_t handles;
};

struct Mapped {
    uint64_t block;
    uint64_t size;
};

constinit std::atomic<uint64_t> last_block{};
constinit shim::HandleMap<Block, kMostBlocks> blocks{};
constinit shim::HandleMap<uint64_t, kMostBlocks> block_by_handle{};
constinit shim::HandleMap<Mapped, kMostBlocks> mappings{};

uint64_t block_of(CUmemGenericAllocationHandle handle) {
    const uint64_t* number = block_by_handle.find(handle);
    return number != nullptr ? *number : 0;
}

void add_reference(uint64_t number) {
    if (Block* block = blocks.find(number)) ++std::atomic_ref(block->references);
}

void drop_reference(uint64_t number, format::Ticks time) {
    Block* block = blocks.find(number);
    if (block == nullptr || --std::atomic_ref(block->references) != 0) return;
    blocks.erase(number);
    shim::end_release(shim::begin_release({kPhysical, number}), true, time);
}

void add_handle(CUmemGenericAllocationHandle handle, uint64_t number) {
    Block* block = blocks.find(number);
    if (block != nullptr && std::atomic_ref(block->handles)++ == 0) block_by_handle.insert(handle, number);
}

CUresult create(auto real, CUmemGenericAllocationHandle* out, size_t bytes,
                const CUmemAllocationProp* properties, unsigned long long flags) {
    // For host memory the id is a NUMA node, or nothing.
    const bool is_on_device =
        properties != nullptr && properties->location.type == CU_MEM_LOCATION_TYPE_DEVICE;
    const auto describe = [&](Acquisition& acquired, bool succeeded) {
        acquired.device = is_on_device ? int16_t(properties->location.id) : format::kUnknownDevice;
        acquired.owner = 0;
        if (!succeeded || handle_at(kPhysical, out).value == 0) return;
        const uint64_t number = ++last_block;
        if (blocks.insert(number, {1, 0}) == nullptr) return shim::count_loss(format::Loss::allocations);
        add_handle(*out, number);
        acquired.handle = {kPhysical, number};
    };
    return acquire(real, is_on_device ? Resource::device_memory : Resource::pinned_memory, bytes, describe,
                   out, bytes, properties, flags);
}

CUresult release_handle(auto real, CUmemGenericAllocationHandle handle) {
    CudaCall call(real.hook);
    if (!call) return real(handle);
    const uint64_t number = block_of(handle);
    Block* block = blocks.find(number);
    if (block != nullptr && --std::atomic_ref(block->handles) == 0) block_by_handle.erase(handle);
    const format::Ticks began = call.stamp();
    const CUresult result = call.run(handle, [&] { return real(handle); });
    result == CUDA_SUCCESS ? drop_reference(number, began) : add_handle(handle, number);
    call.conclude(result, handle, Purpose::releasing);
    return result;
}

CUresult retain_handle(auto real, CUmemGenericAllocationHandle* out, void* inside) {
    const CUresult result = span(real, out, inside);
    if (result != CUDA_SUCCESS || out == nullptr) return result;
    uint64_t number = block_of(*out);
    if (number == 0) {
        mappings.for_each([&](uint64_t address, const Mapped& mapped) {
            if (address_of(inside) - address < mapped.size) number = mapped.block;
        });
    }
    add_reference(number);
    add_handle(*out, number);
    return result;
}

// An imported handle has no block here, but its mapping is kept, so that an unmapping can step over it.
CUresult map(auto real, CUdeviceptr address, size_t size, size_t offset, CUmemGenericAllocationHandle handle,
             unsigned long long flags) {
    const CUresult result = span(real, address, size, offset, handle, flags);
    if (result == CUDA_SUCCESS && shim::is_recording() &&
        mappings.insert(address, {block_of(handle), size}) != nullptr) {
        add_reference(block_of(handle));
    }
    return result;
}

// One call can undo several adjacent mappings. The addresses stay the caller's, so nobody maps them
// meanwhile.
CUresult unmap(auto real, CUdeviceptr address, size_t size) {
    CudaCall call(real.hook);
    if (!call) return real(address, size);
    const format::Ticks began = call.stamp();
    const CUresult result = call.run(address, [&] { return real(address, size); });
    for (uint64_t at = address; result == CUDA_SUCCESS && at - address < size;) {
        const Mapped* found = mappings.find(at);
        if (found == nullptr) break;
        const Mapped mapped = *found;
        mappings.erase(at);
        drop_reference(mapped.block, began);
        at += mapped.size;
    }
    call.conclude(result, address, Purpose::releasing);
    return result;
}

}  // namespace

// clang-format off
GPUTRACE_DRIVER_HOOK(cuMemCreate, cuMemCreate, PFN_cuMemCreate_v10020, create)
GPUTRACE_DRIVER_HOOK(cuMemRelease, cuMemRelease, PFN_cuMemRelease_v10020, release_handle)
GPUTRACE_DRIVER_HOOK(cuMemRetainAllocationHandle, cuMemRetainAllocationHandle, PFN_cuMemRetainAllocationHandle_v11000, retain_handle)
GPUTRACE_DRIVER_HOOK(cuMemMap, cuMemMap, PFN_cuMemMap_v10020, map)
GPUTRACE_DRIVER_HOOK(cuMemUnmap, cuMemUnmap, PFN_cuMemUnmap_v10020, unmap)
GPUTRACE_DRIVER_HOOK(cuMemImportFromShareableHandle, cuMemImportFromShareableHandle, PFN_cuMemImportFromShareableHandle_v10020, span)
// clang-format on

}  // namespace gputrace::interposers
