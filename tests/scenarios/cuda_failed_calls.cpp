// Programs in which a CUDA call fails on the simulated device, and what they do next.
#include <cuda.h>
#include <cuda_runtime_api.h>

#include <stdexcept>
#include <thread>

#include "tests/scenarios/scenario.h"

constexpr size_t kMiB = 1 << 20;

static void* buffer;

// As in NVIDIA's samples.
static void check(cudaError_t result) {
    if (result == cudaSuccess) return;
    cudaDeviceReset();
    std::exit(1);
}

NAMED static cudaError_t pick_device(int device) { return cudaSetDevice(device); }
NAMED static void drop_batch() { check(cudaFree(buffer)); }
NAMED static void clear_queue() { check(cudaFree(buffer)); }

SCENARIO(bad_device) { check(pick_device(7)); }

// The argument is what the parent exits with.
SCENARIO(bad_device_in_a_child) {
    status_of(in_child(bad_device));
    std::exit(int(number_argument()));
}

SCENARIO(falls_back_and_fails_otherwise) {
    if (pick_device(7) != cudaSuccess) check(pick_device(0));
    check(cudaMalloc(&buffer, kMiB));
    std::exit(3);
}

SCENARIO(frees_twice_while_exiting) {
    check(cudaMalloc(&buffer, kMiB));
    drop_batch();
    std::atexit([] { EXPECT(cudaFree(buffer) != cudaSuccess); });
    std::exit(3);
}

SCENARIO(frees_twice) {
    check(cudaMalloc(&buffer, kMiB));
    std::thread(drop_batch).join();
    clear_queue();
}

SCENARIO(frees_after_a_reset) {
    check(cudaMalloc(&buffer, kMiB));
    check(cudaDeviceReset());
    EXPECT(cudaFree(buffer) != cudaSuccess);
    std::exit(3);
}

SCENARIO(fails_in_many_ways_first) {
    for (int i = 0; i < 40; ++i) {
        std::thread([] {
            EXPECT(pick_device(7) != cudaSuccess);
            check(cudaMalloc(&buffer, 1));
        }).join();
    }
    frees_twice();
}

NAMED static void make_workspace() { cudaMalloc(&buffer, kMiB); }

SCENARIO(allocates_during_capture) {
    cudaStream_t stream = nullptr;
    check(cudaStreamCreate(&stream));
    check(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
    make_workspace();
    check(cudaStreamSynchronize(stream));
}

NAMED static void close_session(cudaStream_t stream) { check(cudaStreamDestroy(stream)); }

NAMED static void flush_results(cudaStream_t stream) {
    if (cudaStreamSynchronize(stream) != cudaSuccess) throw std::runtime_error("no results");
}

SCENARIO(uses_a_destroyed_stream) {
    cudaStream_t stream = nullptr;
    check(cudaStreamCreate(&stream));
    close_session(stream);
    flush_results(stream);
}

SCENARIO(probes_and_then_uses_a_destroyed_stream) {
    cudaStream_t stream = nullptr;
    check(cudaStreamCreate(&stream));
    close_session(stream);
    EXPECT(pick_device(7) != cudaSuccess);
    try {
        flush_results(stream);
    } catch (const std::runtime_error&) {
        std::exit(1);
    }
}

NAMED static void* stage_batch() {
    void* staged = nullptr;
    cudaMallocHost(&staged, kMiB);
    return staged;
}

NAMED static void fill_batch(void* batch) { *static_cast<volatile char*>(batch) = 1; }

// One of the allocations is to fail.
SCENARIO(ignores_a_failure) {
    for (;;) fill_batch(stage_batch());
}

NAMED static void release_aligned(void* memory) { cudaFree(static_cast<char*>(memory) + 256); }

SCENARIO(never_frees_the_right_pointer) {
    while (cudaMalloc(&buffer, 8 * kMiB) == cudaSuccess) release_aligned(buffer);
    std::exit(1);
}
