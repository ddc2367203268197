// The runtime's allocations, copies and memsets.
#include <bit>

#include "tests/simulated/runtime/driver_access.h"

using namespace simulated;

namespace {

CUdeviceptr* as_output(void** pointer) { return reinterpret_cast<CUdeviceptr*>(pointer); }

// Unlike the driver, the runtime accepts a request for nothing.
CUresult allocate(void** pointer, size_t bytes) {
    if (bytes || !pointer) return DRIVER(cuMemAlloc, 3020)(as_output(pointer), bytes);
    *pointer = nullptr;
    return CUDA_SUCCESS;
}

CUresult get_attributes(cudaPointerAttributes* result, const void* pointer) {
    if (!result) return CUDA_ERROR_INVALID_VALUE;
    *result = {};
    unsigned managed = 0;
    CUpointer_attribute names[] = {CU_POINTER_ATTRIBUTE_MEMORY_TYPE, CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL,
                                   CU_POINTER_ATTRIBUTE_DEVICE_POINTER, CU_POINTER_ATTRIBUTE_HOST_POINTER,
                                   CU_POINTER_ATTRIBUTE_IS_MANAGED};
    void* outputs[] = {&result->type, &result->device, &result->devicePointer, &result->hostPointer,
                       &managed};
    TRY(DRIVER(cuPointerGetAttributes, 7000)(std::size(names), names, outputs, address_of(pointer)));
    if (managed) result->type = cudaMemoryTypeManaged;
    return CUDA_SUCCESS;
}

// Of the channels' format, only the size is kept. The flags have the driver's values.
CUDA_ARRAY3D_DESCRIPTOR shape_of(const cudaChannelFormatDesc* channels, cudaExtent extent, unsigned flags) {
    if (!channels) return {};
    CUarray_format format = channels->x == 8    ? CU_AD_FORMAT_UNSIGNED_INT8
                            : channels->x == 16 ? CU_AD_FORMAT_UNSIGNED_INT16
                                                : CU_AD_FORMAT_UNSIGNED_INT32;
    unsigned count = !!channels->x + !!channels->y + !!channels->z + !!channels->w;
    return {extent.width, extent.height, extent.depth, format, count, flags};
}

CUresult create_array(cudaArray_t* array, const CUDA_ARRAY3D_DESCRIPTOR& shape) {
    return DRIVER(cuArray3DCreate, 3020)(reinterpret_cast<CUarray*>(array), &shape);
}

CUresult create_mipmaps(cudaMipmappedArray_t* array, const CUDA_ARRAY3D_DESCRIPTOR& shape, unsigned levels) {
    return DRIVER(cuMipmappedArrayCreate, 5000)(reinterpret_cast<CUmipmappedArray*>(array), &shape, levels);
}

// Each direction has a driver function of its own.
template <cuuint64_t stream_flags>
CUresult copy(void* to, const void* from, size_t bytes, cudaMemcpyKind kind) {
    switch (kind) {
        case cudaMemcpyHostToDevice: return ON_STREAM(cuMemcpyHtoD, 3020)(address_of(to), from, bytes);
        case cudaMemcpyDeviceToHost: return ON_STREAM(cuMemcpyDtoH, 3020)(to, address_of(from), bytes);
        case cudaMemcpyDeviceToDevice:
            return ON_STREAM(cuMemcpyDtoD, 3020)(address_of(to), address_of(from), bytes);
        default: return ON_STREAM(cuMemcpy, 4000)(address_of(to), address_of(from), bytes);
    }
}

template <cuuint64_t stream_flags>
CUresult copy_async(void* to, const void* from, size_t bytes, cudaMemcpyKind kind, CUstream stream) {
    switch (kind) {
        case cudaMemcpyHostToDevice:
            return ON_STREAM(cuMemcpyHtoDAsync, 3020)(address_of(to), from, bytes, stream);
        case cudaMemcpyDeviceToHost:
            return ON_STREAM(cuMemcpyDtoHAsync, 3020)(to, address_of(from), bytes, stream);
        case cudaMemcpyDeviceToDevice:
            return ON_STREAM(cuMemcpyDtoDAsync, 3020)(address_of(to), address_of(from), bytes, stream);
        default: return ON_STREAM(cuMemcpyAsync, 4000)(address_of(to), address_of(from), bytes, stream);
    }
}

template <cuuint64_t stream_flags>
CUresult copy_rows_async(void* to, size_t to_pitch, const void* from, size_t from_pitch, size_t width,
                         size_t height, CUstream stream) {
    CUDA_MEMCPY2D rows{};
    rows.dstMemoryType = rows.srcMemoryType = CU_MEMORYTYPE_UNIFIED;
    rows.dstDevice = address_of(to);
    rows.dstPitch = to_pitch;
    rows.srcDevice = address_of(from);
    rows.srcPitch = from_pitch;
    rows.WidthInBytes = width;
    rows.Height = height;
    return ON_STREAM(cuMemcpy2DAsync, 3020)(&rows, stream);
}

}  // namespace

API(cudaMemGetInfo, (size_t * available, size_t* total), DRIVER(cuMemGetInfo, 3020)(available, total));
API(cudaMalloc, (void** pointer, size_t bytes), allocate(pointer, bytes));
API(cudaMallocPitch, (void** pointer, size_t* pitch, size_t width, size_t height),
    DRIVER(cuMemAllocPitch, 3020)(as_output(pointer), pitch, width, height, 4));
API(cudaMallocManaged, (void** pointer, size_t bytes, unsigned flags),
    DRIVER(cuMemAllocManaged, 6000)(as_output(pointer), bytes, flags));
API(cudaFree, (void* pointer), pointer ? DRIVER(cuMemFree, 3020)(address_of(pointer)) : CUDA_SUCCESS);
API_AFTER_INIT(cudaPointerGetAttributes, (cudaPointerAttributes * result, const void* pointer),
               get_attributes(result, pointer));

API(cudaMallocHost, (void** pointer, size_t bytes), DRIVER(cuMemHostAlloc, 2020)(pointer, bytes, 0));
API(cudaHostAlloc, (void** pointer, size_t bytes, unsigned flags),
    DRIVER(cuMemHostAlloc, 2020)(pointer, bytes, flags));
API(cudaFreeHost, (void* pointer), pointer ? DRIVER(cuMemFreeHost, 2000)(pointer) : CUDA_SUCCESS);
API(cudaHostRegister, (void* pointer, size_t bytes, unsigned flags),
    DRIVER(cuMemHostRegister, 6050)(pointer, bytes, flags));
API(cudaHostUnregister, (void* pointer), DRIVER(cuMemHostUnregister, 4000)(pointer));
API(cudaHostGetDevicePointer, (void** result, void* pointer, unsigned flags),
    DRIVER(cuMemHostGetDevicePointer, 3020)(as_output(result), pointer, flags));

API(cudaMallocArray,
    (cudaArray_t * array, const cudaChannelFormatDesc* channels, size_t width, size_t height, unsigned flags),
    create_array(array, shape_of(channels, {width, height, 0}, flags)));
API(cudaMalloc3DArray,
    (cudaArray_t * array, const cudaChannelFormatDesc* channels, cudaExtent extent, unsigned flags),
    create_array(array, shape_of(channels, extent, flags)));
API(cudaMallocMipmappedArray,
    (cudaMipmappedArray_t * array, const cudaChannelFormatDesc* channels, cudaExtent extent, unsigned levels,
     unsigned flags),
    create_mipmaps(array, shape_of(channels, extent, flags), levels));
API(cudaFreeArray, (cudaArray_t array), array ? DRIVER(cuArrayDestroy, 2000)(CUarray(array)) : CUDA_SUCCESS);
API(cudaFreeMipmappedArray, (cudaMipmappedArray_t array),
    array ? DRIVER(cuMipmappedArrayDestroy, 5000)(CUmipmappedArray(array)) : CUDA_SUCCESS);

API_WITH_TWIN(cudaMallocAsync, _ptsz, (void** pointer, size_t bytes, cudaStream_t stream),
              ON_STREAM(cuMemAllocAsync, 11020)(as_output(pointer), bytes, stream));
API_WITH_TWIN(cudaMallocFromPoolAsync, _ptsz,
              (void** pointer, size_t bytes, cudaMemPool_t pool, cudaStream_t stream),
              ON_STREAM(cuMemAllocFromPoolAsync, 11020)(as_output(pointer), bytes, pool, stream));
API_WITH_TWIN(cudaFreeAsync, _ptsz, (void* pointer, cudaStream_t stream),
              ON_STREAM(cuMemFreeAsync, 11020)(address_of(pointer), stream));
API(cudaDeviceGetDefaultMemPool, (cudaMemPool_t * pool, int device),
    DRIVER(cuDeviceGetDefaultMemPool, 11020)(pool, device));
API(cudaMemPoolCreate, (cudaMemPool_t * pool, const cudaMemPoolProps* properties),
    DRIVER(cuMemPoolCreate, 11020)(pool, reinterpret_cast<const CUmemPoolProps*>(properties)));
API(cudaMemPoolDestroy, (cudaMemPool_t pool), DRIVER(cuMemPoolDestroy, 11020)(pool));
API(cudaMemPoolTrimTo, (cudaMemPool_t pool, size_t keep), DRIVER(cuMemPoolTrimTo, 11020)(pool, keep));
API(cudaMemPoolGetAttribute, (cudaMemPool_t pool, cudaMemPoolAttr attribute, void* value),
    DRIVER(cuMemPoolGetAttribute, 11020)(pool, CUmemPool_attribute(attribute), value));
API(cudaMemPoolSetAttribute, (cudaMemPool_t pool, cudaMemPoolAttr attribute, void* value),
    DRIVER(cuMemPoolSetAttribute, 11020)(pool, CUmemPool_attribute(attribute), value));
API(cudaMemPoolSetAccess, (cudaMemPool_t pool, const cudaMemAccessDesc* access, size_t count),
    DRIVER(cuMemPoolSetAccess, 11020)(pool, reinterpret_cast<const CUmemAccessDesc*>(access), count));

API(cudaIpcGetMemHandle, (cudaIpcMemHandle_t * handle, void* pointer),
    DRIVER(cuIpcGetMemHandle, 4010)(reinterpret_cast<CUipcMemHandle*>(handle), address_of(pointer)));
API(cudaIpcOpenMemHandle, (void** pointer, cudaIpcMemHandle_t handle, unsigned flags),
    DRIVER(cuIpcOpenMemHandle, 11000)(as_output(pointer), std::bit_cast<CUipcMemHandle>(handle), flags));
API(cudaIpcCloseMemHandle, (void* pointer), DRIVER(cuIpcCloseMemHandle, 4010)(address_of(pointer)));

API_WITH_TWIN(cudaMemcpy, _ptds, (void* to, const void* from, size_t bytes, cudaMemcpyKind kind),
              copy<stream_flags>(to, from, bytes, kind));
API_WITH_TWIN(cudaMemcpyAsync, _ptsz,
              (void* to, const void* from, size_t bytes, cudaMemcpyKind kind, cudaStream_t stream),
              copy_async<stream_flags>(to, from, bytes, kind, stream));
API_WITH_TWIN(cudaMemcpy2DAsync, _ptsz,
              (void* to, size_t to_pitch, const void* from, size_t from_pitch, size_t width, size_t height,
               cudaMemcpyKind, cudaStream_t stream),
              copy_rows_async<stream_flags>(to, to_pitch, from, from_pitch, width, height, stream));
API(cudaMemcpyPeer, (void* to, int, const void* from, int, size_t bytes),
    DRIVER(cuMemcpyPeer, 4000)(address_of(to), nullptr, address_of(from), nullptr, bytes));
API(cudaMemcpyPeerAsync, (void* to, int, const void* from, int, size_t bytes, cudaStream_t stream),
    DRIVER(cuMemcpyPeerAsync, 4000)(address_of(to), nullptr, address_of(from), nullptr, bytes, stream));
API_WITH_TWIN(cudaMemset, _ptds, (void* to, int value, size_t bytes),
              ON_STREAM(cuMemsetD8, 3020)(address_of(to), value, bytes));
API_WITH_TWIN(cudaMemsetAsync, _ptsz, (void* to, int value, size_t bytes, cudaStream_t stream),
              ON_STREAM(cuMemsetD8Async, 3020)(address_of(to), value, bytes, stream));

// PyTorch needs these to link.
API(cudaGetSymbolAddress, (void**, const void*), CUDA_ERROR_NOT_SUPPORTED);
API(cudaMemcpyToSymbol, (const void*, const void*, size_t, size_t, cudaMemcpyKind), CUDA_ERROR_NOT_SUPPORTED);
