// Times one operation, and prints the nanoseconds that each took in the best of several rounds.
#include <cuda.h>

#include <algorithm>
#include <chrono>
#include <thread>

#include "tests/scenarios/scenario.h"

template <class Operation>
static void time_each(int count, Operation operation) {
    // libc takes short cuts in a process that has never had a second thread.
    std::thread([] {}).join();
    std::chrono::duration<double, std::nano> best = std::chrono::hours(1);
    for (int round = 0; round < 7; ++round) {
        const auto start = std::chrono::steady_clock::now();
        for (int i = 0; i < count; ++i) operation();
        best = std::min<decltype(best)>(best, std::chrono::steady_clock::now() - start);
    }
    std::printf("%f\n", best.count() / count);
}

NAMED static void lock_at_depth(long depth) {
    static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
    if (depth > 0) return lock_at_depth(depth - 1);
    time_each(300'000, [] {
        pthread_mutex_lock(&mutex);
        pthread_mutex_unlock(&mutex);
    });
}

// Six frames are there already.
SCENARIO(lock) { lock_at_depth(number_argument() - 6); }

SCENARIO(thread) {
    time_each(500, [] { std::thread([] {}).join(); });
}

SCENARIO(fork_and_wait) {
    time_each(30, [] { status_of(in_child([] {})); });
}

static void use_device() {
    CUcontext context = nullptr;
    EXPECT(cuInit(0) == CUDA_SUCCESS && cuDevicePrimaryCtxRetain(&context, 0) == CUDA_SUCCESS);
    EXPECT(cuCtxSetCurrent(context) == CUDA_SUCCESS);
}

SCENARIO(launch) {
    use_device();
    CUmodule module = nullptr;
    CUfunction kernel = nullptr;
    EXPECT(cuModuleLoadData(&module, "image") == CUDA_SUCCESS &&
           cuModuleGetFunction(&kernel, module, "step") == CUDA_SUCCESS);
    time_each(50'000, [&] {
        EXPECT(cuLaunchKernel(kernel, 1, 1, 1, 1, 1, 1, 0, nullptr, nullptr, nullptr) == CUDA_SUCCESS);
    });
}

SCENARIO(allocation) {
    use_device();
    time_each(20'000, [] {
        CUdeviceptr memory = 0;
        EXPECT(cuMemAlloc(&memory, 4096) == CUDA_SUCCESS && cuMemFree(memory) == CUDA_SUCCESS);
    });
}
