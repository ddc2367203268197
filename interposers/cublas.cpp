#include <cublas_v2.h>

#include "interposers/cuda_hook.h"

#define GPUTRACE_CUBLAS_VERSION(name, symbol, tag, soname, ...) \
    GPUTRACE_SONAME_HOOK(CUBLAS_STATUS_NOT_INITIALIZED, name, symbol, tag, soname, __VA_ARGS__)

#define GPUTRACE_CUBLAS_HOOK(name, symbol, ...)                                         \
    GPUTRACE_UNVERSIONED_HOOK(CUBLAS_STATUS_NOT_INITIALIZED, name, symbol, __VA_ARGS__) \
    GPUTRACE_CUBLAS_VERSION(name, symbol, 10, "libcublas.so.10", __VA_ARGS__)           \
    GPUTRACE_CUBLAS_VERSION(name, symbol, 11, "libcublas.so.11", __VA_ARGS__)           \
    GPUTRACE_CUBLAS_VERSION(name, symbol, 12, "libcublas.so.12", __VA_ARGS__)           \
    GPUTRACE_CUBLAS_VERSION(name, symbol, 13, "libcublas.so.13", __VA_ARGS__)

namespace gputrace::interposers {

using format::Resource;

// The header renames these to their latest versions, and the trace uses the public names.
#undef cublasCreate
#undef cublasDestroy

// clang-format off
GPUTRACE_CUBLAS_HOOK(cublasCreate, cublasCreate_v2, (cublasHandle_t* handle),
                     acquire_resource(hook, Resource::cublas_handle, handle, 1, [&] { return hook(handle); }))
GPUTRACE_CUBLAS_HOOK(cublasDestroy, cublasDestroy_v2, (cublasHandle_t handle),
                     release_resource(hook, Resource::cublas_handle, as_handle(handle), [&] { return hook(handle); }))
// clang-format on

}  // namespace gputrace::interposers
