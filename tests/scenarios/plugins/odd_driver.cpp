// A driver that has no queries, accepts a null output, and hands out a function in a form of its own.
#include <cuda.h>

static CUresult private_variant(CUdeviceptr* /*unused*/, size_t /*unused*/) { return CUDA_ERROR_UNKNOWN; }

CUresult cuMemAlloc(CUdeviceptr* /*unused*/, size_t /*unused*/) { return CUDA_SUCCESS; }

CUresult cuGetProcAddress(const char* /*unused*/, void** function, int /*unused*/, cuuint64_t /*unused*/,
                          CUdriverProcAddressQueryResult* /*unused*/) {
    *function = reinterpret_cast<void*>(private_variant);
    return CUDA_SUCCESS;
}
