// Stands in for the runtime, and reaches the driver as the real one does.
#include <cuda.h>
#include <cuda_runtime_api.h>
#include <dlfcn.h>

namespace {
void* look_up(const char* name) {
    static auto get = reinterpret_cast<decltype(&cuGetProcAddress)>(
        dlsym(dlopen("libcuda.so.1", RTLD_NOW), "cuGetProcAddress_v2"));
    void* function = nullptr;
    get(name, &function, 12000, 0, nullptr);
    return function;
}
#define DRIVER(name)                                                       \
    [] {                                                                   \
        static auto f = reinterpret_cast<decltype(&name)>(look_up(#name)); \
        return f;                                                          \
    }()

void enter() {
    [[maybe_unused]] static CUresult started = DRIVER(cuInit)(0);
    CUcontext context = nullptr;
    DRIVER(cuCtxGetCurrent)(&context);
    if (context) return;
    DRIVER(cuDevicePrimaryCtxRetain)(&context, 0);
    DRIVER(cuCtxSetCurrent)(context);
}
}  // namespace

cudaError_t cudaMalloc(void** address, size_t bytes) {
    enter();
    return cudaError_t(DRIVER(cuMemAlloc)(reinterpret_cast<CUdeviceptr*>(address), bytes));
}
cudaError_t cudaFree(void* address) {
    enter();
    return address ? cudaError_t(DRIVER(cuMemFree)(reinterpret_cast<CUdeviceptr>(address))) : cudaSuccess;
}
