// The steps of a training job on the simulated device, which has 1 GiB unless the test says otherwise.
#pragma once

#include <cuda.h>
#include <cuda_runtime_api.h>

#include <vector>

#include "tests/scenarios/scenario.h"

constexpr size_t kMiB = 1 << 20;

inline void* try_allocating(size_t bytes) {
    void* memory = nullptr;
    return cudaMalloc(&memory, bytes) == cudaSuccess ? memory : nullptr;
}

NAMED inline void load_model(size_t bytes_per_layer) {
    for (int layer = 0; layer < 50; ++layer) EXPECT(try_allocating(bytes_per_layer) != nullptr);
}

NAMED inline void keep_loss(std::vector<void*>& history) { history.push_back(try_allocating(8 * kMiB)); }

NAMED inline bool run_forward(size_t bytes) {
    void* activations = try_allocating(bytes);
    return activations != nullptr && cudaFree(activations) == cudaSuccess;
}

NAMED inline void probe_gpu() { EXPECT(cudaFree(nullptr) == cudaSuccess); }

inline CUfunction some_kernel() {
    CUmodule module = nullptr;
    CUfunction kernel = nullptr;
    probe_gpu();
    EXPECT(cuModuleLoadData(&module, "image") == CUDA_SUCCESS &&
           cuModuleGetFunction(&kernel, module, "step") == CUDA_SUCCESS);
    return kernel;
}

inline void launch(CUfunction kernel, CUstream stream = nullptr) {
    cuLaunchKernel(kernel, 1, 1, 1, 1, 1, 1, 0, stream, nullptr, nullptr);
}

inline void work(CUfunction kernel, int launches) {
    for (int i = 0; i < launches; ++i) launch(kernel);
}
