// A library handle that owns device memory, as the real libraries' handles do.
#pragma once

#include <cuda_runtime_api.h>

#include <cstdint>
#include <new>

namespace simulated {

struct Workspace {
    void* memory = nullptr;
    cudaStream_t stream = nullptr;
};

enum class Outcome : uint8_t { done, no_memory, no_device };

template <class Handle>
Outcome create_handle(Handle* handle, size_t bytes) {
    void* memory = nullptr;
    cudaError_t error = bytes ? cudaMalloc(&memory, bytes) : cudaFree(nullptr);
    if (error != cudaSuccess)
        return error == cudaErrorMemoryAllocation ? Outcome::no_memory : Outcome::no_device;
    *handle = reinterpret_cast<Handle>(new Workspace{memory});
    return Outcome::done;
}

inline Workspace* workspace_of(void* handle) { return static_cast<Workspace*>(handle); }

inline void destroy_handle(void* handle) {
    if (void* memory = workspace_of(handle)->memory) cudaFree(memory);
    delete workspace_of(handle);
}

}  // namespace simulated
