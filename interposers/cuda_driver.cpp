#include <cuda.h>

#include "interposers/cuda_hook.h"

#define GPUTRACE_DRIVER_HOOK(...) GPUTRACE_UNVERSIONED_HOOK(CUDA_ERROR_NOT_FOUND, __VA_ARGS__)

namespace gputrace::interposers {

using format::Resource;

// The header renames these to their latest versions, and the trace uses the public names.
#undef cuMemAlloc
#undef cuMemFree

// clang-format off
GPUTRACE_DRIVER_HOOK(cuMemAlloc, cuMemAlloc_v2, (CUdeviceptr* pointer, size_t bytes),
                     acquire_resource(hook, Resource::device_memory, pointer, bytes, [&] { return hook(pointer, bytes); }))
GPUTRACE_DRIVER_HOOK(cuMemFree, cuMemFree_v2, (CUdeviceptr pointer),
                     release_resource(hook, Resource::device_memory, pointer, [&] { return hook(pointer); }))
// clang-format on

}  // namespace gputrace::interposers
