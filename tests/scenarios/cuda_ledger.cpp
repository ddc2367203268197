// The driver's rules for what is allocated and when it is freed. Sizes are distinct, so that the test
// can tell from the sizes that are left which allocations they are.
#include <cuda.h>

#include "tests/scenarios/scenario.h"

#define OK(call) EXPECT((call) == CUDA_SUCCESS)

constexpr size_t kMiB = 1 << 20;

static CUcontext use_device(int device) {
    CUcontext context = nullptr;
    OK(cuInit(0));
    OK(cuDevicePrimaryCtxRetain(&context, device));
    OK(cuCtxSetCurrent(context));
    return context;
}

static CUstream new_stream() {
    CUstream stream = nullptr;
    OK(cuStreamCreate(&stream, 0));
    return stream;
}

static CUmemAllocationProp on(CUmemLocationType type, int id) {
    CUmemAllocationProp properties{};
    properties.type = CU_MEM_ALLOCATION_TYPE_PINNED;
    properties.location = {type, id};
    return properties;
}

SCENARIO(families) {
    use_device(1);
    CUdeviceptr memory = 0;
    size_t pitch = 0;
    void* host = nullptr;
    static char registered[4096];
    OK(cuMemAllocManaged(&memory, 1001, CU_MEM_ATTACH_GLOBAL));
    OK(cuMemAllocPitch(&memory, &pitch, 100, 3, 4));
    std::printf("%zu\n", pitch * 3);
    OK(cuMemAllocAsync(&memory, 1002, new_stream()));
    OK(cuMemAllocHost(&host, 2001));
    OK(cuMemHostAlloc(&host, 2002, 0));
    OK(cuMemHostRegister(registered, 2003, 0));
    const CUDA_ARRAY_DESCRIPTOR flat{10, 20, CU_AD_FORMAT_FLOAT, 2};
    const CUDA_ARRAY3D_DESCRIPTOR square{8, 8, 0, CU_AD_FORMAT_HALF, 1, 0};
    CUarray array = nullptr;
    CUmipmappedArray levels = nullptr;
    OK(cuArrayCreate(&array, &flat));
    OK(cuMipmappedArrayCreate(&levels, &square, 3));
}

SCENARIO(all_freed) {
    use_device(0);
    CUstream stream = new_stream();
    CUdeviceptr memory[3] = {};
    void* host = nullptr;
    static char registered[4096];
    const CUDA_ARRAY3D_DESCRIPTOR cube{4, 4, 4, CU_AD_FORMAT_FLOAT, 1, 0};
    CUarray array = nullptr;
    OK(cuMemAlloc(&memory[0], 1001));
    OK(cuMemAllocAsync(&memory[1], 1002, stream));
    OK(cuMemAllocAsync(&memory[2], 1003, stream));
    OK(cuMemAllocHost(&host, 2001));
    OK(cuMemHostRegister(registered, 2002, 0));
    OK(cuArray3DCreate(&array, &cube));
    // A free counts against the owner, whichever device is current.
    use_device(1);
    OK(cuMemFree(memory[0]));
    OK(cuMemFreeAsync(memory[1], stream));
    OK(cuMemFree(memory[2]));
    OK(cuMemFreeHost(host));
    OK(cuMemHostUnregister(registered));
    OK(cuArrayDestroy(array));
}

SCENARIO(pool_of_another_device) {
    use_device(0);
    CUmemPoolProps properties{};
    properties.allocType = CU_MEM_ALLOCATION_TYPE_PINNED;
    properties.location = {CU_MEM_LOCATION_TYPE_DEVICE, 1};
    CUmemoryPool pool = nullptr;
    CUdeviceptr memory = 0;
    OK(cuMemPoolCreate(&pool, &properties));
    OK(cuMemAllocFromPoolAsync(&memory, 1001, pool, new_stream()));
}

SCENARIO(virtual_memory) {
    use_device(0);
    const CUmemAllocationProp device = on(CU_MEM_LOCATION_TYPE_DEVICE, 1);
    CUdeviceptr range = 0;
    OK(cuMemAddressReserve(&range, 256 * kMiB, 0, 0, 0));
    CUmemGenericAllocationHandle handle = 0;
    // Still mapped, so it stays.
    OK(cuMemCreate(&handle, 2 * kMiB, &device, 0));
    OK(cuMemMap(range, 2 * kMiB, 0, handle, 0));
    OK(cuMemRelease(handle));
    // Two that one call unmaps.
    for (const size_t size : {4 * kMiB, 8 * kMiB}) {
        OK(cuMemCreate(&handle, size, &device, 0));
        OK(cuMemMap(range + size, size, 0, handle, 0));
        OK(cuMemRelease(handle));
    }
    OK(cuMemUnmap(range + 4 * kMiB, 12 * kMiB));
    // Retained again after its release, so it stays.
    OK(cuMemCreate(&handle, 16 * kMiB, &device, 0));
    OK(cuMemMap(range + 16 * kMiB, 16 * kMiB, 0, handle, 0));
    OK(cuMemRelease(handle));
    OK(cuMemRetainAllocationHandle(&handle, reinterpret_cast<void*>(range + 17 * kMiB)));
    OK(cuMemUnmap(range + 16 * kMiB, 16 * kMiB));
    // Never mapped.
    OK(cuMemCreate(&handle, 32 * kMiB, &device, 0));
    OK(cuMemRelease(handle));
    const CUmemAllocationProp host = on(CUmemLocationType(3), 0);  // HOST_NUMA, from CUDA 12.2
    OK(cuMemCreate(&handle, 6 * kMiB, &host, 0));
}

// What is virtual or stream-ordered outlives the context.
static void fill_context() {
    CUdeviceptr memory = 0;
    void* host = nullptr;
    CUmemGenericAllocationHandle handle = 0;
    const CUmemAllocationProp device = on(CU_MEM_LOCATION_TYPE_DEVICE, 0);
    OK(cuMemAlloc(&memory, 1001));
    OK(cuMemAllocHost(&host, 2001));
    OK(cuMemAllocAsync(&memory, 1002, new_stream()));
    OK(cuMemCreate(&handle, 2 * kMiB, &device, 0));
}

SCENARIO(context_destroyed) {
    CUcontext context = nullptr;
    OK(cuInit(0));
#if CUDA_VERSION >= 13000
    OK(cuCtxCreate(&context, nullptr, 0, 0));
#else
    OK(cuCtxCreate(&context, 0, 0));
#endif
    fill_context();
    OK(cuCtxDestroy(context));
}

SCENARIO(primary_reset) {
    use_device(0);
    fill_context();
    OK(cuDevicePrimaryCtxReset(0));
}

SCENARIO(primary_released) {
    use_device(0);
    use_device(0);
    fill_context();
    for (long i = 0; i < number_argument(); ++i) OK(cuDevicePrimaryCtxRelease(0));
}

SCENARIO(graph_capture) {
    use_device(0);
    CUstream stream = new_stream();
    CUdeviceptr memory = 0;
    CUgraph graph = nullptr;
    OK(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
    OK(cuMemAllocAsync(&memory, 1001, stream));
    OK(cuStreamEndCapture(stream, &graph));
    OK(cuMemAllocAsync(&memory, 1002, stream));
}
