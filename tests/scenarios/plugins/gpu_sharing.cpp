// Stands in for a preload that shares a GPU among jobs. It wraps the driver, the runtime and dlsym, sets
// itself up at its first call, and says what it has caught.
#include <cuda.h>
#include <dlfcn.h>
#include <pthread.h>
#include <unistd.h>

#include <cstdio>

namespace {

void* driver;
void* volatile found;  // or the call would be a tail call, and RTLD_NEXT the caller's

template <class Function>
Function* real(const char* name) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, [] {
        driver = dlopen("libcuda.so.1", RTLD_NOW);
        reinterpret_cast<decltype(&cuInit)>(dlsym(driver, "cuInit"))(0);
    });
    return reinterpret_cast<Function*>(dlsym(driver, name));
}

CUresult forward(const char* name, void* out) { return real<CUresult(void*)>(name)(out); }

}  // namespace

extern "C" void* dlsym(void* handle, const char* name) noexcept {
    static const auto next = reinterpret_cast<decltype(&dlsym)>(dlvsym(RTLD_NEXT, "dlsym", "GLIBC_2.2.5"));
    found = next(handle, name);
    return found;
}

CUresult cuDeviceGetCount(int* count) { return forward("cuDeviceGetCount", count); }
CUresult cuCtxGetCurrent(CUcontext* context) { return forward("cuCtxGetCurrent", context); }

CUresult cuMemAlloc(CUdeviceptr* /*memory*/, size_t /*bytes*/) {
    dprintf(STDOUT_FILENO, "cuMemAlloc\n");
    return CUDA_ERROR_OUT_OF_MEMORY;
}

// With no version of its own, it is not what dlvsym finds.
extern "C" int cudaFree(void* memory) {
    dprintf(STDOUT_FILENO, "cudaFree\n");
    void* runtime = dlopen("libcudart.so.13", RTLD_NOW | RTLD_GLOBAL);
    return runtime != nullptr
               ? reinterpret_cast<int (*)(void*)>(dlvsym(RTLD_DEFAULT, "cudaFree", "libcudart.so.13"))(memory)
               : -1;
}

extern "C" int cudaMalloc(void** /*memory*/, size_t /*bytes*/) {
    dprintf(STDOUT_FILENO, "cudaMalloc\n");
    return CUDA_ERROR_OUT_OF_MEMORY;
}
