// Linear, managed, pinned and borrowed memory.
#include <unistd.h>

#include <cstring>

#include "tests/simulated/driver/blocks.h"
#include "tests/simulated/driver/capture.h"
#include "tests/simulated/driver/settings.h"

using namespace simulated;
using enum Block::Kind;

namespace {

CUresult allocate(const Call& call, CUdeviceptr* address, Block::Kind kind, size_t bytes) {
    TRY(forbid_unsafe_call());
    return allocate_block(address, {kind, bytes, call.context->device, call.context});
}

CUresult allocate_pinned(const Call& call, void** pointer, size_t bytes) {
    if (!pointer) return CUDA_ERROR_INVALID_VALUE;
    CUdeviceptr address = 0;
    if (bytes) {
        TRY(allocate(call, &address, pinned, bytes));
    }
    return answer(pointer, pointer_to(address));
}

// Like the real frees, this first waits for the context's work.
template <Block::Kind... kinds>
CUresult release(Call& call, CUdeviceptr address, CUresult if_unknown = CUDA_ERROR_INVALID_VALUE) {
    TRY(forbid_unsafe_call());
    call.await(call.context->backlog);
    auto entry = driver.blocks.find(address);
    if (entry == driver.blocks.end() || ((entry->second.kind != kinds) && ...)) return if_unknown;
    free_block(entry);
    return CUDA_SUCCESS;
}

CUresult register_host(const Call& call, void* pointer, size_t bytes) {
    if (!pointer || !bytes) return CUDA_ERROR_INVALID_VALUE;
    TRY(forbid_unsafe_call());
    CUdeviceptr start = address_of(pointer);
    auto next = driver.blocks.lower_bound(start);
    if (block_holding(start) != driver.blocks.end() ||
        (next != driver.blocks.end() && next->first - start < bytes))
        return CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED;
    driver.blocks.emplace(start, Block{registered, bytes, call.context->device, call.context});
    return CUDA_SUCCESS;
}

bool is_on_host(const Block& block) { return block.kind == pinned || block.kind == registered; }

// An address that is not CUDA's has null attributes.
CUresult get_attribute(void* output, CUpointer_attribute attribute, CUdeviceptr address) {
    auto entry = block_holding(address);
    bool known = entry != driver.blocks.end();
    Block block = known ? entry->second : Block{linear, 0, CU_DEVICE_INVALID};
    auto give = [output]<class Value>(Value value) { return answer(static_cast<Value*>(output), value); };
    switch (attribute) {
        case CU_POINTER_ATTRIBUTE_CONTEXT: return give(block.owner);
        case CU_POINTER_ATTRIBUTE_MEMORY_TYPE:
            return give(known ? unsigned(is_on_host(block) ? CU_MEMORYTYPE_HOST : CU_MEMORYTYPE_DEVICE) : 0U);
        case CU_POINTER_ATTRIBUTE_DEVICE_POINTER: return give(known ? address : 0);
        case CU_POINTER_ATTRIBUTE_HOST_POINTER:
            return give(is_on_host(block) || block.kind == managed ? address : 0);
        case CU_POINTER_ATTRIBUTE_IS_MANAGED: return give(unsigned(block.kind == managed));
        case CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL: return give(block.device);
        case CU_POINTER_ATTRIBUTE_RANGE_START_ADDR: return give(known ? entry->first : 0);
        case CU_POINTER_ATTRIBUTE_RANGE_SIZE: return give(block.bytes);
        case CU_POINTER_ATTRIBUTE_MEMPOOL_HANDLE: return give(block.pool);
        default: return CUDA_ERROR_NOT_SUPPORTED;
    }
}

struct IpcHandle {
    pid_t exporter;
    size_t bytes;
};

CUresult open_ipc(const Call& call, CUdeviceptr* address, const CUipcMemHandle& opaque) {
    IpcHandle handle;
    memcpy(&handle, &opaque, sizeof handle);
    if (handle.exporter == getpid()) return CUDA_ERROR_INVALID_CONTEXT;
    return allocate(call, address, borrowed, handle.bytes);
}

}  // namespace

API(cuMemGetInfo, _v2, 3020, (size_t * available, size_t* total)) {
    ENTER(context);
    answer(available, free_bytes(call.context->device));
    answer(total, settings().capacity);
    return CUDA_SUCCESS;
}

// The variants with 32-bit addresses, which no context of a 64-bit process accepts.
API(cuMemAlloc, , 2000, (CUdeviceptr_v1*, unsigned)) { return CUDA_ERROR_INVALID_CONTEXT; }
API(cuMemFree, , 2000, (CUdeviceptr_v1)) { return CUDA_ERROR_INVALID_CONTEXT; }

API_NEEDING(context, cuMemAlloc, _v2, 3020, (CUdeviceptr * address, size_t bytes),
            allocate(call, address, linear, bytes));

API(cuMemAllocPitch, _v2, 3020,
    (CUdeviceptr * address, size_t* pitch, size_t width, size_t height, unsigned element)) {
    ENTER(context);
    if (!pitch || (element != 4 && element != 8 && element != 16)) return CUDA_ERROR_INVALID_VALUE;
    TRY(allocate(call, address, linear, round_up(width, 512) * height));
    return answer(pitch, round_up(width, 512));
}

API(cuMemAllocManaged, , 6000, (CUdeviceptr * address, size_t bytes, unsigned flags)) {
    ENTER(context);
    if (flags != CU_MEM_ATTACH_GLOBAL && flags != CU_MEM_ATTACH_HOST) return CUDA_ERROR_INVALID_VALUE;
    return allocate(call, address, managed, bytes);
}

API_NEEDING(context, cuMemFree, _v2, 3020, (CUdeviceptr address),
            address ? release<linear, managed, pooled, graph>(call, address) : CUDA_SUCCESS);
API_NEEDING(context, cuMemAllocHost, _v2, 3020, (void** pointer, size_t bytes),
            allocate_pinned(call, pointer, bytes));
API_NEEDING(context, cuMemHostAlloc, , 2020, (void** pointer, size_t bytes, unsigned),
            allocate_pinned(call, pointer, bytes));
API_NEEDING(context, cuMemFreeHost, , 2000, (void* pointer),
            pointer ? release<pinned>(call, address_of(pointer)) : CUDA_SUCCESS);
API_NEEDING(context, cuMemHostRegister, , 4000, (void* pointer, size_t bytes, unsigned),
            register_host(call, pointer, bytes));
API_NEEDING(context, cuMemHostRegister, _v2, 6050, (void* pointer, size_t bytes, unsigned),
            register_host(call, pointer, bytes));
API_NEEDING(context, cuMemHostUnregister, , 4000, (void* pointer),
            release<registered>(call, address_of(pointer), CUDA_ERROR_HOST_MEMORY_NOT_REGISTERED));

API(cuMemHostGetDevicePointer, _v2, 3020, (CUdeviceptr * address, void* pointer, unsigned)) {
    ENTER(context);
    auto entry = block_holding(address_of(pointer));
    if (entry == driver.blocks.end() || !is_on_host(entry->second)) return CUDA_ERROR_INVALID_VALUE;
    return answer(address, address_of(pointer));
}

API(cuMemGetAddressRange, _v2, 3020, (CUdeviceptr * start, size_t* bytes, CUdeviceptr address)) {
    ENTER(context);
    auto entry = block_holding(address);
    if (entry == driver.blocks.end()) return CUDA_ERROR_NOT_FOUND;
    answer(start, entry->first);
    answer(bytes, entry->second.bytes);
    return CUDA_SUCCESS;
}

API(cuPointerGetAttribute, , 4000, (void* output, CUpointer_attribute attribute, CUdeviceptr address)) {
    ENTER(init);
    if (block_holding(address) == driver.blocks.end()) return CUDA_ERROR_INVALID_VALUE;
    return get_attribute(output, attribute, address);
}

API(cuPointerGetAttributes, , 7000,
    (unsigned count, CUpointer_attribute* attributes, void** outputs, CUdeviceptr address)) {
    ENTER(init);
    for (unsigned i = 0; i < count; i++) TRY(get_attribute(outputs[i], attributes[i], address));
    return CUDA_SUCCESS;
}

API(cuIpcGetMemHandle, , 4010, (CUipcMemHandle * opaque, CUdeviceptr address)) {
    ENTER(context);
    auto entry = block_holding(address);
    if (!opaque || entry == driver.blocks.end() || entry->second.kind != linear)
        return CUDA_ERROR_INVALID_VALUE;
    IpcHandle handle{getpid(), entry->second.bytes};
    *opaque = {};
    memcpy(opaque, &handle, sizeof handle);
    return CUDA_SUCCESS;
}

API_NEEDING(context, cuIpcOpenMemHandle, , 4010, (CUdeviceptr * address, CUipcMemHandle handle, unsigned),
            open_ipc(call, address, handle));
API_NEEDING(context, cuIpcOpenMemHandle, _v2, 11000, (CUdeviceptr * address, CUipcMemHandle handle, unsigned),
            open_ipc(call, address, handle));
API_NEEDING(context, cuIpcCloseMemHandle, , 4010, (CUdeviceptr address), release<borrowed>(call, address));
