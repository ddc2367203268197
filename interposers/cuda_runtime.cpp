#include <cuda_runtime_api.h>

#include "interposers/cuda_hook.h"

#define GPUTRACE_RUNTIME_VERSION(name, tag, soname, ...) \
    GPUTRACE_SONAME_HOOK(cudaErrorInitializationError, name, name, tag, soname, __VA_ARGS__)

#define GPUTRACE_RUNTIME_HOOK(name, ...)                                             \
    GPUTRACE_UNVERSIONED_HOOK(cudaErrorInitializationError, name, name, __VA_ARGS__) \
    GPUTRACE_RUNTIME_VERSION(name, 101, "libcudart.so.10.1", __VA_ARGS__)            \
    GPUTRACE_RUNTIME_VERSION(name, 102, "libcudart.so.10.2", __VA_ARGS__)            \
    GPUTRACE_RUNTIME_VERSION(name, 11, "libcudart.so.11.0", __VA_ARGS__)             \
    GPUTRACE_RUNTIME_VERSION(name, 12, "libcudart.so.12", __VA_ARGS__)               \
    GPUTRACE_RUNTIME_VERSION(name, 13, "libcudart.so.13", __VA_ARGS__)

namespace gputrace::interposers {

using format::Resource;

// clang-format off
GPUTRACE_RUNTIME_HOOK(cudaMalloc, (void** pointer, size_t bytes),
                      acquire_resource(hook, Resource::device_memory, pointer, bytes, [&] { return hook(pointer, bytes); }))
GPUTRACE_RUNTIME_HOOK(cudaFree, (void* pointer),
                      release_resource(hook, Resource::device_memory, as_handle(pointer), [&] { return hook(pointer); }))
// clang-format on

}  // namespace gputrace::interposers
