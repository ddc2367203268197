// The runtime's calls, as spans around the driver's. Only functions whose arguments are the same from
// CUDA 10.1 to 13 belong here. A static runtime is seen at the driver alone.
#include <cuda_runtime_api.h>

#include "interposers/cuda/cuda_call.h"

#define GPUTRACE_RUNTIME_VERSION(id, soname, name, symbol, per_thread, handler) \
    GPUTRACE_SONAME_HOOK(id, soname, #name, symbol, runtime, per_thread, decltype(&::name), handler)

#define GPUTRACE_RUNTIME_FORM(id, name, symbol, per_thread, handler)                           \
    GPUTRACE_LIBRARY_HOOK(id, #name, symbol, runtime, per_thread, decltype(&::name), handler)  \
    GPUTRACE_RUNTIME_VERSION(id##_101, "libcudart.so.10.1", name, symbol, per_thread, handler) \
    GPUTRACE_RUNTIME_VERSION(id##_102, "libcudart.so.10.2", name, symbol, per_thread, handler) \
    GPUTRACE_RUNTIME_VERSION(id##_11, "libcudart.so.11.0", name, symbol, per_thread, handler)  \
    GPUTRACE_RUNTIME_VERSION(id##_12, "libcudart.so.12", name, symbol, per_thread, handler)    \
    GPUTRACE_RUNTIME_VERSION(id##_13, "libcudart.so.13", name, symbol, per_thread, handler)

#define GPUTRACE_RUNTIME_HOOK(name, handler) GPUTRACE_RUNTIME_FORM(of_##name, name, #name, false, handler)

#define GPUTRACE_RUNTIME_STREAM_HOOK(name, suffix, handler) \
    GPUTRACE_RUNTIME_HOOK(name, handler)                    \
    GPUTRACE_RUNTIME_FORM(of_##name##suffix, name, #name #suffix, true, handler)

namespace gputrace::interposers {

// clang-format off
GPUTRACE_RUNTIME_HOOK(cudaMalloc, allocate_linear)
GPUTRACE_RUNTIME_HOOK(cudaMallocManaged, allocate_linear)
GPUTRACE_RUNTIME_HOOK(cudaMallocPitch, allocate_pitched)
GPUTRACE_RUNTIME_HOOK(cudaFree, release<kPointer>)
GPUTRACE_RUNTIME_STREAM_HOOK(cudaMallocAsync, _ptsz, allocate_linear)
GPUTRACE_RUNTIME_STREAM_HOOK(cudaMallocFromPoolAsync, _ptsz, allocate_linear)
GPUTRACE_RUNTIME_STREAM_HOOK(cudaFreeAsync, _ptsz, release<kPointer>)
GPUTRACE_RUNTIME_HOOK(cudaMallocHost, allocate_pinned)
GPUTRACE_RUNTIME_HOOK(cudaHostAlloc, allocate_pinned)
GPUTRACE_RUNTIME_HOOK(cudaHostRegister, pin)
GPUTRACE_RUNTIME_HOOK(cudaFreeHost, release<kHostPointer>)
GPUTRACE_RUNTIME_HOOK(cudaHostUnregister, release<kHostPointer>)
GPUTRACE_RUNTIME_HOOK(cudaMalloc3D, span)
GPUTRACE_RUNTIME_HOOK(cudaMallocArray, span)
GPUTRACE_RUNTIME_HOOK(cudaMalloc3DArray, span)
GPUTRACE_RUNTIME_HOOK(cudaFreeArray, release<kArray>)
GPUTRACE_RUNTIME_HOOK(cudaDeviceReset, span)
GPUTRACE_RUNTIME_HOOK(cudaSetDevice, span)

GPUTRACE_RUNTIME_HOOK(cudaStreamCreate, create_stream)
GPUTRACE_RUNTIME_HOOK(cudaStreamCreateWithFlags, create_stream)
GPUTRACE_RUNTIME_HOOK(cudaStreamCreateWithPriority, create_stream)
GPUTRACE_RUNTIME_HOOK(cudaStreamDestroy, release<kStream>)
GPUTRACE_RUNTIME_HOOK(cudaEventCreate, create_event)
GPUTRACE_RUNTIME_HOOK(cudaEventCreateWithFlags, create_event)
GPUTRACE_RUNTIME_HOOK(cudaEventDestroy, release<kEvent>)

GPUTRACE_RUNTIME_HOOK(cudaDeviceSynchronize, span)
GPUTRACE_RUNTIME_HOOK(cudaEventSynchronize, span)
GPUTRACE_RUNTIME_STREAM_HOOK(cudaMemcpy, _ptds, span)
GPUTRACE_RUNTIME_STREAM_HOOK(cudaMemset, _ptds, span)
GPUTRACE_RUNTIME_STREAM_HOOK(cudaStreamSynchronize, _ptsz, span)
GPUTRACE_RUNTIME_STREAM_HOOK(cudaMemcpyAsync, _ptsz, span)
GPUTRACE_RUNTIME_STREAM_HOOK(cudaMemsetAsync, _ptsz, span)
GPUTRACE_RUNTIME_STREAM_HOOK(cudaLaunchKernel, _ptsz, span)
GPUTRACE_RUNTIME_STREAM_HOOK(cudaGraphLaunch, _ptsz, span)
GPUTRACE_RUNTIME_STREAM_HOOK(cudaLaunchHostFunc, _ptsz, span)
GPUTRACE_RUNTIME_STREAM_HOOK(cudaStreamAddCallback, _ptsz, span)
// clang-format on

}  // namespace gputrace::interposers
