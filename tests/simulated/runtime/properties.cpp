// cudaGetDeviceProperties, whose structure lost fields in CUDA 13.
#include <cstring>

#include "tests/simulated/runtime/driver_access.h"

#undef cudaGetDeviceProperties

using namespace simulated;

namespace {

#if CUDART_VERSION < 13000
using PropertiesOfCuda12 = cudaDeviceProp;
#else
// Where CUDA 12 has the fields that we fill.
struct PropertiesOfCuda12 {
    char name[256];
    cudaUUID_t uuid;
    char luid_and_node_mask[12];
    size_t totalGlobalMem, sharedMemPerBlock;
    int regsPerBlock, warpSize;
    size_t memPitch;
    int maxThreadsPerBlock, maxThreadsDim[3], maxGridSize[3], clockRate;
    size_t totalConstMem;
    int major, minor;
    size_t texture_alignments[2];
    int deviceOverlap, multiProcessorCount;
    int unfilled[48];
    int pciBusID;
    int also_unfilled[9];
    int maxThreadsPerMultiProcessor;
    int rest[101];
};
#endif
static_assert(sizeof(PropertiesOfCuda12) == 1032 && offsetof(PropertiesOfCuda12, pciBusID) == 584 &&
              offsetof(PropertiesOfCuda12, maxThreadsPerMultiProcessor) == 624);

template <class Properties>
CUresult describe(Properties* properties, int device) {
    if (!properties) return CUDA_ERROR_INVALID_VALUE;
    memset(properties, 0, sizeof *properties);
    TRY(DRIVER(cuDeviceGetName, 2000)(properties->name, sizeof properties->name, device));
    TRY(DRIVER(cuDeviceGetUuid, 11040)(&properties->uuid, device));
    TRY(DRIVER(cuDeviceTotalMem, 3020)(&properties->totalGlobalMem, device));
    auto get = [device](int attribute) {
        int value = 0;
        DRIVER(cuDeviceGetAttribute, 2000)(&value, CUdevice_attribute(attribute), device);
        return value;
    };
    properties->sharedMemPerBlock = get(cudaDevAttrMaxSharedMemoryPerBlock);
    properties->regsPerBlock = get(cudaDevAttrMaxRegistersPerBlock);
    properties->warpSize = get(cudaDevAttrWarpSize);
    properties->maxThreadsPerBlock = get(cudaDevAttrMaxThreadsPerBlock);
    for (int axis = 0; axis < 3; axis++) {
        properties->maxThreadsDim[axis] = get(cudaDevAttrMaxBlockDimX + axis);
        properties->maxGridSize[axis] = get(cudaDevAttrMaxGridDimX + axis);
    }
    properties->major = get(cudaDevAttrComputeCapabilityMajor);
    properties->minor = get(cudaDevAttrComputeCapabilityMinor);
    properties->multiProcessorCount = get(cudaDevAttrMultiProcessorCount);
    properties->pciBusID = get(cudaDevAttrPciBusId);
    properties->maxThreadsPerMultiProcessor = get(cudaDevAttrMaxThreadsPerMultiProcessor);
    return CUDA_SUCCESS;
}

}  // namespace

API_AFTER_INIT(cudaGetDeviceProperties_v2, (PropertiesOfCuda12 * properties, int device),
               describe(properties, device));
#if CUDART_VERSION >= 13000
API_AFTER_INIT(cudaGetDeviceProperties, (cudaDeviceProp * properties, int device),
               describe(properties, device));
#endif
