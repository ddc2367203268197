// Launches, and the functions that code from nvcc calls, which crt/host_runtime.h declares.
#include <mutex>
#include <unordered_map>

#include "tests/simulated/runtime/driver_access.h"
#include "tests/simulated/spin_lock.h"

using namespace simulated;

namespace {

struct Image {
    const void* bytes;
    CUlibrary library = nullptr;
};

struct Kernel {
    Image* image;
    const char* name;
    CUkernel loaded = nullptr;
};

struct Configuration {
    dim3 grid, block;
    size_t shared_bytes;
    CUstream stream;
};

SpinLock lock;
thread_local Configuration pushed;

// By the address of the kernel's host stub. Registration may come before this file's constructors.
std::unordered_map<const void*, Kernel>& kernels() {
    static auto* all = new std::unordered_map<const void*, Kernel>;
    return *all;
}

// Loads a kernel's image at its first use. What was never registered is taken for a driver's handle.
CUresult find_function(CUfunction* function, const void* stub) {
    *function = static_cast<CUfunction>(const_cast<void*>(stub));
    std::lock_guard locked(lock);
    auto found = kernels().find(stub);
    if (found == kernels().end()) return CUDA_SUCCESS;
    auto& [image, name, loaded] = found->second;
    if (!image->library) {
        TRY(DRIVER(cuLibraryLoadData, 12000)(&image->library, image->bytes, nullptr, nullptr, 0, nullptr,
                                             nullptr, 0));
    }
    if (!loaded) {
        TRY(DRIVER(cuLibraryGetKernel, 12000)(&loaded, image->library, name));
    }
    *function = reinterpret_cast<CUfunction>(loaded);
    return CUDA_SUCCESS;
}

template <cuuint64_t stream_flags>
CUresult launch(const void* stub, const Configuration& how, void** arguments) {
    CUfunction function = nullptr;
    TRY(find_function(&function, stub));
    return ON_STREAM(cuLaunchKernel, 4000)(function, how.grid.x, how.grid.y, how.grid.z, how.block.x,
                                           how.block.y, how.block.z, how.shared_bytes, how.stream, arguments,
                                           nullptr);
}

template <cuuint64_t stream_flags>
CUresult launch_extended(const cudaLaunchConfig_t* how, const void* stub, void** arguments) {
    if (!how) return CUDA_ERROR_INVALID_VALUE;
    CUfunction function = nullptr;
    TRY(find_function(&function, stub));
    CUlaunchConfig config{how->gridDim.x,
                          how->gridDim.y,
                          how->gridDim.z,
                          how->blockDim.x,
                          how->blockDim.y,
                          how->blockDim.z,
                          unsigned(how->dynamicSmemBytes),
                          how->stream,
                          nullptr,
                          0};
    return ON_STREAM(cuLaunchKernelEx, 11060)(&config, function, arguments, nullptr);
}

// The structure grows between versions, so this fills only its oldest fields.
CUresult get_attributes(cudaFuncAttributes* attributes) {
    if (!attributes) return CUDA_ERROR_INVALID_VALUE;
    attributes->sharedSizeBytes = attributes->constSizeBytes = attributes->localSizeBytes = 0;
    attributes->maxThreadsPerBlock = 1024;
    attributes->numRegs = 32;
    attributes->ptxVersion = attributes->binaryVersion = 80;
    return CUDA_SUCCESS;
}

}  // namespace

API_WITH_TWIN(cudaLaunchKernel, _ptsz,
              (const void* stub, dim3 grid, dim3 block, void** arguments, size_t shared_bytes,
               cudaStream_t stream),
              launch<stream_flags>(stub, {grid, block, shared_bytes, stream}, arguments));
API_WITH_TWIN(cudaLaunchKernelExC, _ptsz, (const cudaLaunchConfig_t* how, const void* stub, void** arguments),
              launch_extended<stream_flags>(how, stub, arguments));
API(cudaFuncGetAttributes, (cudaFuncAttributes * attributes, const void*), get_attributes(attributes));
API(cudaFuncSetAttribute, (const void*, cudaFuncAttribute, int), CUDA_SUCCESS);
API(cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags,
    (int* blocks, const void*, int threads, size_t shared_bytes, unsigned flags),
    DRIVER(cuOccupancyMaxActiveBlocksPerMultiprocessorWithFlags, 7000)(blocks, nullptr, threads, shared_bytes,
                                                                       flags));

extern "C" {

void** __cudaRegisterFatBinary(void* bytes) { return reinterpret_cast<void**>(new Image{bytes}); }
void __cudaRegisterFatBinaryEnd(void**) {}
void __cudaUnregisterFatBinary(void**) {}
char __cudaInitModule(void**) { return 1; }
void __cudaRegisterVar(void**, char*, char*, const char*, int, size_t, int, int) {}

void __cudaRegisterFunction(void** image, const char* stub, char*, const char* name, int, uint3*, uint3*,
                            dim3*, dim3*, int*) {
    std::lock_guard locked(lock);
    kernels()[stub] = {reinterpret_cast<Image*>(image), name};
}

unsigned __cudaPushCallConfiguration(dim3 grid, dim3 block, size_t shared_bytes, CUstream stream) {
    pushed = {grid, block, shared_bytes, stream};
    return 0;
}

cudaError_t __cudaPopCallConfiguration(dim3* grid, dim3* block, size_t* shared_bytes, void* stream) {
    *grid = pushed.grid;
    *block = pushed.block;
    *shared_bytes = pushed.shared_bytes;
    *static_cast<CUstream*>(stream) = pushed.stream;
    return cudaSuccess;
}

}  // extern "C"
