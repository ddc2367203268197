// Virtual memory management. An allocation is freed when its last reference and its last mapping are gone.
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>

#include "tests/simulated/driver/addresses.h"
#include "tests/simulated/driver/blocks.h"
#include "tests/simulated/driver/call.h"

using namespace simulated;

namespace {

using Handle = CUmemGenericAllocationHandle;

constexpr size_t granularity = 2 << 20;

struct Allocation {
    CUmemAllocationProp properties;
    size_t bytes;
    CUdevice charged;  // on_host also if it is imported
    cuuint64_t id = ++driver.last_id;
    int references = 1;
    int dependents = 0;              // mappings, and imports by this process
    Allocation* original = nullptr;  // of such an import
};

struct Mapping {
    Allocation* allocation;
    size_t bytes;
};

// What an exported file descriptor holds.
struct Shared {
    pid_t exporter;
    cuuint64_t id;
    CUmemAllocationProp properties;
    size_t bytes;
};

auto& allocations = *new std::unordered_set<Allocation*>;
auto& mappings = *new std::map<CUdeviceptr, Mapping>;

Allocation* find(Handle handle) {
    auto* allocation = reinterpret_cast<Allocation*>(handle);
    return allocations.contains(allocation) && allocation->references ? allocation : nullptr;
}

CUresult publish(Handle* handle, Allocation* allocation) {
    allocations.insert(allocation);
    return answer(handle, address_of(allocation));
}

void free_if_unused(Allocation* allocation) {
    if (allocation->references || allocation->dependents) return;
    refund(allocation->charged, allocation->bytes);
    if (Allocation* original = allocation->original) {
        original->dependents--;
        free_if_unused(original);
    }
    allocations.erase(allocation);
    delete allocation;
}

auto mapping_holding(CUdeviceptr address) {
    auto entry = mappings.upper_bound(address);
    if (entry == mappings.begin()) return mappings.end();
    --entry;
    return address - entry->first < entry->second.bytes ? entry : mappings.end();
}

bool is_unmapped(CUdeviceptr start, size_t bytes) {
    auto next = mappings.lower_bound(start);
    return mapping_holding(start) == mappings.end() &&
           (next == mappings.end() || next->first - start >= bytes);
}

bool is_whole_mappings(CUdeviceptr start, size_t bytes) {
    CUdeviceptr end = start;
    while (end - start < bytes && mappings.contains(end)) end += mappings[end].bytes;
    return bytes && end - start == bytes;
}

}  // namespace

API_NEEDING(init, cuMemGetAllocationGranularity, , 10020,
            (size_t * bytes, const CUmemAllocationProp*, CUmemAllocationGranularity_flags),
            answer(bytes, granularity));

API(cuMemAddressReserve, , 10020,
    (CUdeviceptr * address, size_t bytes, size_t alignment, CUdeviceptr, unsigned long long)) {
    ENTER(init);
    if (!address || !bytes || bytes % granularity) return CUDA_ERROR_INVALID_VALUE;
    alignment = std::max(alignment, granularity);
    uintptr_t pages = map_pages(bytes + alignment);
    if (!pages) return CUDA_ERROR_OUT_OF_MEMORY;
    *address = round_up(pages, alignment);
    unmap_pages(pages, *address - pages);
    unmap_pages(*address + bytes, pages + alignment - *address);
    driver.blocks.emplace(*address, Block{Block::Kind::addresses, bytes, 0});
    return CUDA_SUCCESS;
}

API(cuMemAddressFree, , 10020, (CUdeviceptr address, size_t bytes)) {
    ENTER(init);
    auto entry = driver.blocks.find(address);
    if (entry == driver.blocks.end() || entry->second.kind != Block::Kind::addresses ||
        entry->second.bytes != bytes || !is_unmapped(address, bytes))
        return CUDA_ERROR_INVALID_VALUE;
    driver.blocks.erase(entry);
    unmap_pages(address, bytes);
    return CUDA_SUCCESS;
}

API(cuMemCreate, , 10020,
    (Handle * handle, size_t bytes, const CUmemAllocationProp* properties, unsigned long long)) {
    ENTER(init);
    if (!handle || !bytes || bytes % granularity || !properties || !properties->location.type)
        return CUDA_ERROR_INVALID_VALUE;
    bool on_device = properties->location.type == CU_MEM_LOCATION_TYPE_DEVICE;
    if (on_device && !is_device(properties->location.id)) return CUDA_ERROR_INVALID_DEVICE;
    CUdevice device = on_device ? properties->location.id : on_host;
    TRY(charge(device, bytes));
    return publish(handle, new Allocation{*properties, bytes, device});
}

API(cuMemRelease, , 10020, (Handle handle)) {
    ENTER(init);
    Allocation* allocation = find(handle);
    if (!allocation) return CUDA_ERROR_INVALID_VALUE;
    allocation->references--;
    free_if_unused(allocation);
    return CUDA_SUCCESS;
}

API(cuMemMap, , 10020,
    (CUdeviceptr address, size_t bytes, size_t offset, Handle handle, unsigned long long)) {
    ENTER(init);
    Allocation* allocation = find(handle);
    if (!allocation || offset || !bytes || bytes > allocation->bytes || (address | bytes) % granularity)
        return CUDA_ERROR_INVALID_VALUE;
    auto range = block_holding(address);
    if (range == driver.blocks.end() || range->second.kind != Block::Kind::addresses ||
        address + bytes > range->first + range->second.bytes || !is_unmapped(address, bytes))
        return CUDA_ERROR_INVALID_VALUE;
    range->second.device = allocation->properties.location.id;
    mappings[address] = {allocation, bytes};
    allocation->dependents++;
    return CUDA_SUCCESS;
}

// One call may cover several mappings, as PyTorch's do, but never a part of one.
API(cuMemUnmap, , 10020, (CUdeviceptr address, size_t bytes)) {
    ENTER(init);
    if (!is_whole_mappings(address, bytes)) return CUDA_ERROR_INVALID_VALUE;
    for (CUdeviceptr next = address; next < address + bytes;) {
        Mapping mapping = mappings.extract(next).mapped();
        next += mapping.bytes;
        mapping.allocation->dependents--;
        free_if_unused(mapping.allocation);
    }
    return CUDA_SUCCESS;
}

API_NEEDING(init, cuMemSetAccess, , 10020,
            (CUdeviceptr address, size_t bytes, const CUmemAccessDesc* access, size_t count),
            access&& count&& is_whole_mappings(address, bytes) ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE);

API(cuMemRetainAllocationHandle, , 11000, (Handle * handle, void* address)) {
    ENTER(init);
    auto entry = mapping_holding(address_of(address));
    if (!handle || entry == mappings.end()) return CUDA_ERROR_INVALID_VALUE;
    entry->second.allocation->references++;
    return answer(handle, address_of(entry->second.allocation));
}

API_NEEDING(init, cuMemGetAllocationPropertiesFromHandle, , 10020,
            (CUmemAllocationProp * properties, Handle handle),
            find(handle) ? answer(properties, find(handle)->properties) : CUDA_ERROR_INVALID_VALUE);

API(cuMemExportToShareableHandle, , 10020,
    (void* output, Handle handle, CUmemAllocationHandleType type, unsigned long long)) {
    ENTER(init);
    if (type != CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR) return CUDA_ERROR_NOT_SUPPORTED;
    Allocation* allocation = find(handle);
    if (!output || !allocation || !(allocation->properties.requestedHandleTypes & type))
        return CUDA_ERROR_INVALID_VALUE;
    Shared shared{getpid(), allocation->id, allocation->properties, allocation->bytes};
    int descriptor = memfd_create("simulated-cuda", 0);
    if (write(descriptor, &shared, sizeof shared) != sizeof shared) return CUDA_ERROR_OPERATING_SYSTEM;
    return answer(static_cast<int*>(output), descriptor);
}

API(cuMemImportFromShareableHandle, , 10020,
    (Handle * handle, void* descriptor, CUmemAllocationHandleType type)) {
    ENTER(init);
    if (type != CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR) return CUDA_ERROR_NOT_SUPPORTED;
    Shared shared;
    if (!handle || pread(int(address_of(descriptor)), &shared, sizeof shared, 0) != sizeof shared)
        return CUDA_ERROR_INVALID_VALUE;
    auto* import = new Allocation{shared.properties, shared.bytes, on_host};
    auto original = std::ranges::find(allocations, shared.id, &Allocation::id);
    if (shared.exporter == getpid() && original != allocations.end()) {
        import->original = *original;
        import->original->dependents++;
    }
    return publish(handle, import);
}
