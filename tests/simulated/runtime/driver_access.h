// How the stand-in runtime reaches the driver: as the real one does, with dlopen, one dlsym, and
// cuGetProcAddress for the rest.
#pragma once

#include <cuda.h>
#include <cudaTypedefs.h>
#include <cuda_runtime_api.h>

#include <algorithm>
#include <iterator>

namespace simulated {

extern const int runtime_version;

CUresult get_entry_point(const char* name, void** function, int version, cuuint64_t flags,
                         CUdriverProcAddressQueryResult* status);
// Never null: what the driver lacks is a function that fails.
void* driver_function(const char* name, int version, cuuint64_t flags);

CUresult initialize();
// Also makes the selected device's primary context current, if no context is.
CUresult ensure_context();
CUresult ensure_primary_context(CUcontext* context, int device);

// The runtime gives the driver's errors the same numbers. Keeps an error for cudaGetLastError.
cudaError_t conclude(CUresult result);

inline CUdeviceptr address_of(const void* pointer) { return reinterpret_cast<CUdeviceptr>(pointer); }

}  // namespace simulated

#define TRY(expression) \
    if (CUresult failure = (expression)) return failure

// The first per-thread variants came with 7.0.
#define DRIVER_FUNCTION(type, name, version, flags)                                                   \
    [] {                                                                                              \
        static auto looked_up =                                                                       \
            reinterpret_cast<type>(simulated::driver_function(name, std::max(version, 7000), flags)); \
        return looked_up;                                                                             \
    }()

// The variant of a driver function that cudaTypedefs.h lists under that version.
#define DRIVER(name, version) DRIVER_FUNCTION(PFN_##name##_v##version, #name, version, 0)
// The same, for the default stream of the API_WITH_TWIN that it is used in.
#define ON_STREAM(name, version) DRIVER_FUNCTION(PFN_##name##_v##version, #name, version, stream_flags)

#define RUNTIME_SYMBOL(prepare, symbol, flags, parameters, ...)            \
    extern "C" cudaError_t symbol parameters {                             \
        [[maybe_unused]] static constexpr cuuint64_t stream_flags = flags; \
        CUresult prepared = simulated::prepare();                          \
        return simulated::conclude(prepared ? prepared : __VA_ARGS__);     \
    }                                                                      \
    static_assert(true)

// Each defines an export that returns one expression, once it has the driver or a context.
#define API_AFTER_INIT(name, parameters, ...) RUNTIME_SYMBOL(initialize, name, 0, parameters, __VA_ARGS__)
#define API(name, parameters, ...) RUNTIME_SYMBOL(ensure_context, name, 0, parameters, __VA_ARGS__)
#define API_WITH_TWIN(name, twin, parameters, ...)                                                        \
    RUNTIME_SYMBOL(ensure_context, name, CU_GET_PROC_ADDRESS_LEGACY_STREAM, parameters, __VA_ARGS__);     \
    RUNTIME_SYMBOL(ensure_context, name##twin, CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM, parameters, \
                   __VA_ARGS__)
