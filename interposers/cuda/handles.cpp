// Handles of cuBLAS, cuBLASLt and cuDNN. The memory that they take is seen at the driver, on the same stack.
#include <cublasLt.h>
#include <cublas_v2.h>

#include "interposers/cuda/cuda_call.h"

#define GPUTRACE_MAJOR(file, major, name, symbol, ...)                                             \
    GPUTRACE_SONAME_HOOK(of_##symbol##_##major, file ".so." #major, name, #symbol, library, false, \
                         __VA_ARGS__)

#define GPUTRACE_CUBLAS_HOOK(file, name, symbol, handler)                                           \
    GPUTRACE_LIBRARY_HOOK(of_##symbol, name, #symbol, library, false, decltype(&::symbol), handler) \
    GPUTRACE_MAJOR(file, 10, name, symbol, decltype(&::symbol), handler)                            \
    GPUTRACE_MAJOR(file, 11, name, symbol, decltype(&::symbol), handler)                            \
    GPUTRACE_MAJOR(file, 12, name, symbol, decltype(&::symbol), handler)                            \
    GPUTRACE_MAJOR(file, 13, name, symbol, decltype(&::symbol), handler)

#define GPUTRACE_CUDNN_HOOK(symbol, Type, handler)                                      \
    GPUTRACE_LIBRARY_HOOK(of_##symbol, #symbol, #symbol, library, false, Type, handler) \
    GPUTRACE_MAJOR("libcudnn", 7, #symbol, symbol, Type, handler)                       \
    GPUTRACE_MAJOR("libcudnn", 8, #symbol, symbol, Type, handler)                       \
    GPUTRACE_MAJOR("libcudnn", 9, #symbol, symbol, Type, handler)

// cuDNN is no part of the toolkit, so its header is used only where it is there.
#if __has_include(<cudnn.h>)
#include <cudnn.h>
using CudnnCreate = decltype(&cudnnCreate);
using CudnnDestroy = decltype(&cudnnDestroy);
#else
using CudnnCreate = int (*)(struct cudnnContext**);
using CudnnDestroy = int (*)(struct cudnnContext*);
#endif

namespace gputrace::interposers {
namespace {

// A handle outlives its context, though it is of no use then.
template <Resource Kind>
auto create(auto real, auto* out) {
    const auto describe = [&](Acquisition& acquired, bool succeeded) {
        acquired.owner = 0;
        if (succeeded) acquired.handle = handle_at(kLibraryHandle, out);
    };
    return acquire(real, Kind, 1, describe, out);
}

}  // namespace

// clang-format off
GPUTRACE_CUBLAS_HOOK("libcublas", "cublasCreate", cublasCreate_v2, create<Resource::cublas_handle>)
GPUTRACE_CUBLAS_HOOK("libcublas", "cublasDestroy", cublasDestroy_v2, release<kLibraryHandle>)
GPUTRACE_CUBLAS_HOOK("libcublasLt", "cublasLtCreate", cublasLtCreate, create<Resource::cublaslt_handle>)
GPUTRACE_CUBLAS_HOOK("libcublasLt", "cublasLtDestroy", cublasLtDestroy, release<kLibraryHandle>)
GPUTRACE_CUDNN_HOOK(cudnnCreate, CudnnCreate, create<Resource::cudnn_handle>)
GPUTRACE_CUDNN_HOOK(cudnnDestroy, CudnnDestroy, release<kLibraryHandle>)
// clang-format on

}  // namespace gputrace::interposers
