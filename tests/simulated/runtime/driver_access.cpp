#include "tests/simulated/runtime/driver_access.h"

#include <dlfcn.h>

#include <utility>

using namespace simulated;

namespace {

constexpr auto no_driver = CUresult(cudaErrorInsufficientDriver);

thread_local cudaError_t last_error = cudaSuccess;

CUresult missing_function() { return no_driver; }

PFN_cuGetProcAddress_v12000 open_driver() {
    void* library = dlopen("libcuda.so.1", RTLD_NOW);
    auto get = reinterpret_cast<PFN_cuGetProcAddress_v12000>(library ? dlsym(library, "cuGetProcAddress_v2")
                                                                     : nullptr);
    // The real runtime asks it for itself, and goes on with the answer.
    void* again = nullptr;
    if (get) get("cuGetProcAddress", &again, 12000, 0, nullptr);
    return reinterpret_cast<PFN_cuGetProcAddress_v12000>(again);
}

cudaError_t get_entry_point_for_caller(const char* name, void** function, int version, cuuint64_t flags,
                                       cudaDriverEntryPointQueryResult* status) {
    CUresult result = initialize();
    auto* same_values = reinterpret_cast<CUdriverProcAddressQueryResult*>(status);
    return conclude(result ? result : get_entry_point(name, function, version, flags, same_values));
}

cuuint64_t per_thread_by_default(cuuint64_t flags) {
    return flags ? flags : cuuint64_t{cudaEnablePerThreadDefaultStream};
}

}  // namespace

CUresult simulated::get_entry_point(const char* name, void** function, int version, cuuint64_t flags,
                                    CUdriverProcAddressQueryResult* status) {
    static const auto get = open_driver();
    return get ? get(name, function, version, flags, status) : no_driver;
}

void* simulated::driver_function(const char* name, int version, cuuint64_t flags) {
    void* function = nullptr;
    get_entry_point(name, &function, version, flags, nullptr);
    return function ? function : reinterpret_cast<void*>(missing_function);
}

CUresult simulated::initialize() {
    static const CUresult result = DRIVER(cuInit, 2000)(0);
    return result;
}

cudaError_t simulated::conclude(CUresult result) {
    if (result != CUDA_SUCCESS && result != CUDA_ERROR_NOT_READY) last_error = cudaError_t(result);
    return cudaError_t(result);
}

extern "C" {

cudaError_t cudaGetLastError() { return std::exchange(last_error, cudaSuccess); }
cudaError_t cudaPeekAtLastError() { return last_error; }

const char* cudaGetErrorString(cudaError_t error) {
    const char* text = nullptr;
    DRIVER(cuGetErrorString, 6000)(CUresult(error), &text);
    return text ? text : "unrecognized error code";
}

// The driver's name for it, except for the commonest.
const char* cudaGetErrorName(cudaError_t error) {
    if (error == cudaSuccess) return "cudaSuccess";
    if (error == cudaErrorMemoryAllocation) return "cudaErrorMemoryAllocation";
    const char* name = nullptr;
    DRIVER(cuGetErrorName, 6000)(CUresult(error), &name);
    return name ? name : "unrecognized error code";
}

cudaError_t cudaRuntimeGetVersion(int* version) {
    if (version) *version = runtime_version;
    return conclude(version ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE);
}

cudaError_t cudaDriverGetVersion(int* version) { return conclude(DRIVER(cuDriverGetVersion, 2020)(version)); }

cudaError_t cudaGetDriverEntryPoint(const char* name, void** function, unsigned long long flags,
                                    cudaDriverEntryPointQueryResult* status) {
    return get_entry_point_for_caller(name, function, runtime_version, flags, status);
}

cudaError_t cudaGetDriverEntryPoint_ptsz(const char* name, void** function, unsigned long long flags,
                                         cudaDriverEntryPointQueryResult* status) {
    return get_entry_point_for_caller(name, function, runtime_version, per_thread_by_default(flags), status);
}

cudaError_t cudaGetDriverEntryPointByVersion(const char* name, void** function, unsigned version,
                                             unsigned long long flags,
                                             cudaDriverEntryPointQueryResult* status) {
    return get_entry_point_for_caller(name, function, int(version), flags, status);
}

cudaError_t cudaGetDriverEntryPointByVersion_ptsz(const char* name, void** function, unsigned version,
                                                  unsigned long long flags,
                                                  cudaDriverEntryPointQueryResult* status) {
    return get_entry_point_for_caller(name, function, int(version), per_thread_by_default(flags), status);
}

}  // extern "C"
