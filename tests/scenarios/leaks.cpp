// Programs on the simulated device that leak, and ones that only look as if they did.
#include <cublas_v2.h>
#include <cuda.h>
#include <cuda_runtime_api.h>

#include <thread>
#include <vector>

#include "tests/scenarios/scenario.h"

constexpr size_t kKiB = 1024;

NAMED static void* allocate(size_t bytes) {
    void* memory = nullptr;
    EXPECT(cudaMalloc(&memory, bytes) == cudaSuccess);
    return memory;
}

NAMED static void use_scratch() { EXPECT(cudaFree(allocate(512 * kKiB)) == cudaSuccess); }

NAMED static void load_model() {
    for (int layer = 0; layer < 48; ++layer) allocate(256 * kKiB);
}

template <class Step>
static void train(int steps, Step step) {
    for (int i = 0; i < steps; ++i) {
        use_scratch();
        step(i);
        usleep(4000);
    }
}

NAMED static void keep_activations() { allocate(64 * kKiB); }

SCENARIO(device_memory) {
    load_model();
    train(150, [](int) { keep_activations(); });
}

SCENARIO(reset_at_the_end) {
    load_model();
    train(150, [](int) { keep_activations(); });
    EXPECT(cudaDeviceReset() == cudaSuccess);
}

SCENARIO(frees_all_and_resets) {
    load_model();
    load_model();
    std::vector<void*> outputs;
    train(150, [&](int) { outputs.push_back(allocate(kKiB)); });
    for (void* output : outputs) cudaFree(output);
    EXPECT(cudaDeviceReset() == cudaSuccess);
}

SCENARIO(loads_slowly_and_infers_once) {
    for (int layer = 0; layer < 48; ++layer) {
        usleep(10'000);
        allocate(256 * kKiB);
    }
    use_scratch();
}

NAMED static void keep_through_driver() {
    CUdeviceptr memory = 0;
    EXPECT(cuMemAlloc(&memory, 64 * kKiB) == CUDA_SUCCESS);
}

SCENARIO(driver_memory) {
    train(150, [](int) { keep_through_driver(); });
}

NAMED static void multiply(bool destroy) {
    cublasHandle_t handle = nullptr;
    EXPECT(cublasCreate(&handle) == CUBLAS_STATUS_SUCCESS);
    if (destroy) EXPECT(cublasDestroy(handle) == CUBLAS_STATUS_SUCCESS);
}

SCENARIO(handles) {
    train(150, [](int) { multiply(false); });
}

NAMED static void start_prefetcher(void* (*body)(void*)) {
    pthread_t thread = 0;
    EXPECT(pthread_create(&thread, nullptr, body, nullptr) == 0);
}

NAMED static void make_stream() {
    cudaStream_t stream = nullptr;
    EXPECT(cudaStreamCreate(&stream) == cudaSuccess);
}

SCENARIO(streams) {
    train(150, [](int) { make_stream(); });
}

SCENARIO(handle_per_thread) {
    train(150, [](int) { std::thread(multiply, false).join(); });
}

SCENARIO(running_threads) {
    train(150, [](int) { start_prefetcher([](void*) -> void* { sleep_for_ever(); }); });
}

SCENARIO(unjoined_threads) {
    train(150, [](int) { start_prefetcher([](void* nothing) { return nothing; }); });
}

SCENARIO(healthy) {
    load_model();
    for (int i = 0; i < 24; ++i) start_prefetcher([](void*) -> void* { sleep_for_ever(); });
    std::vector<void*> epoch;
    train(145, [&](int step) {
        if (step % 30 == 0) {
            for (void* batch : epoch) cudaFree(batch);
            epoch.clear();
        }
        epoch.push_back(allocate(kKiB));
        multiply(true);
        std::thread([] {}).detach();
        std::thread([] {}).join();
    });
}

SCENARIO(failures) {
    void* memory = allocate(kKiB);
    void* too_much = nullptr;
    EXPECT(cudaMalloc(&too_much, size_t{1} << 50) == cudaErrorMemoryAllocation);
    EXPECT(cudaMalloc(nullptr, kKiB) == cudaErrorInvalidValue);
    EXPECT(cudaFree(nullptr) == cudaSuccess && cudaFree(static_cast<char*>(memory) + 1) != cudaSuccess);
    CUdeviceptr other = 0;
    EXPECT(cuMemAlloc(&other, kKiB) == CUDA_SUCCESS && cuMemFree(other) == CUDA_SUCCESS);
}
