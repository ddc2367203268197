// A client of gpu_sharing.cpp that is linked to the driver and the runtime.
#include <cuda.h>
#include <cuda_runtime_api.h>
#include <dlfcn.h>

extern "C" int run_plugin() {
    int count = 0;
    CUdeviceptr address = 0;
    void* memory = nullptr;
    if (cuDeviceGetCount(&count) != CUDA_SUCCESS || dlopen("/absent.so", RTLD_NOW) != nullptr) return 1;
    const bool is_refused = cuMemAlloc(&address, 1000) == CUDA_ERROR_OUT_OF_MEMORY &&
                            cudaMalloc(&memory, 1000) == cudaErrorMemoryAllocation;
    return is_refused && dlerror() != nullptr && cudaFree(nullptr) == cudaSuccess ? 0 : 1;
}
