// A simulated driver with one context and linear memory.
#include <cuda.h>
#include <dlfcn.h>

#include <atomic>
#include <cstdio>
#include <map>

namespace {
constexpr size_t capacity = size_t{1} << 30;
thread_local CUcontext current;
std::atomic_flag busy;
auto& blocks = *new std::map<CUdeviceptr, size_t>;
size_t used;
CUdeviceptr next = CUdeviceptr{0x7e} << 40;
struct Locked {
    Locked() {
        while (busy.test_and_set()) {
        }
    }
    ~Locked() { busy.clear(); }
};
}  // namespace

CUresult cuInit(unsigned) { return CUDA_SUCCESS; }
CUresult cuDevicePrimaryCtxRetain(CUcontext* context, CUdevice) {
    *context = reinterpret_cast<CUcontext>(&used);
    return CUDA_SUCCESS;
}
CUresult cuCtxSetCurrent(CUcontext context) {
    current = context;
    return CUDA_SUCCESS;
}
CUresult cuCtxGetCurrent(CUcontext* context) {
    *context = current;
    return CUDA_SUCCESS;
}
CUresult cuCtxGetDevice(CUdevice* device) {
    *device = 0;
    return current ? CUDA_SUCCESS : CUDA_ERROR_INVALID_CONTEXT;
}
CUresult cuMemAlloc(CUdeviceptr* address, size_t bytes) {
    if (!current) return CUDA_ERROR_INVALID_CONTEXT;
    if (!address || !bytes) return CUDA_ERROR_INVALID_VALUE;
    Locked locked;
    if (bytes > capacity - used) return CUDA_ERROR_OUT_OF_MEMORY;
    used += blocks[*address = next] = bytes;
    next += (bytes + 511) / 512 * 512;
    return CUDA_SUCCESS;
}
CUresult cuMemFree(CUdeviceptr address) {
    Locked locked;
    auto block = blocks.extract(address);
    if (!block) return address ? CUDA_ERROR_INVALID_VALUE : CUDA_SUCCESS;
    used -= block.mapped();
    return CUDA_SUCCESS;
}
CUresult cuGetProcAddress(const char* name, void** function, int, cuuint64_t,
                          CUdriverProcAddressQueryResult*) {
    void* self = dlopen("libcuda.so.1", RTLD_NOW);
    char second[128];
    snprintf(second, sizeof second, "%s_v2", name);
    if (!(*function = dlsym(self, second))) *function = dlsym(self, name);
    return CUDA_SUCCESS;
}
