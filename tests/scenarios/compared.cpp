// Jobs that are run twice and compared, or run under a profiler.
#include <cuda.h>
#include <cuda_runtime_api.h>
#include <dlfcn.h>

#include <csignal>
#include <thread>
#include <vector>

#include "tests/scenarios/scenario.h"

namespace {

// Settings come by the environment, so that both runs have one command line.
long setting(const char* name, long otherwise) {
    const char* value = std::getenv(name);
    return value != nullptr ? std::strtol(value, nullptr, 10) : otherwise;
}

void use_device() {
    CUcontext context = nullptr;
    EXPECT(cuInit(0) == CUDA_SUCCESS && cuDevicePrimaryCtxRetain(&context, 0) == CUDA_SUCCESS);
    EXPECT(cuCtxSetCurrent(context) == CUDA_SUCCESS);
}

NAMED void launch_layer() {
    cuLaunchKernel(reinterpret_cast<CUfunction>(1), 1, 1, 1, 1, 1, 1, 0, nullptr, nullptr, nullptr);
}

NAMED void finish_step() { cuCtxSynchronize(); }

NAMED CUdeviceptr load_weights() {
    CUdeviceptr weights = 0;
    EXPECT(cuMemAlloc(&weights, size_t(setting("WEIGHTS_MIB", 4)) << 20) == CUDA_SUCCESS);
    return weights;
}

NAMED void save_checkpoint(CUdeviceptr weights) {
    char bytes[16];
    cuMemcpyDtoH(bytes, weights, sizeof bytes);
}

NAMED void cache_activations() {
    CUdeviceptr kept = 0;
    cuMemAlloc(&kept, 1 << 16);
}

// Three launches and a synchronize a step.
NAMED void run_steps() {
    use_device();
    const CUdeviceptr weights = load_weights();
    const long checkpoint = setting("CHECKPOINT_AT", -1);
    const long long_step = setting("EXTRA_LAYER_AT", -1);
    const bool leaks = setting("LEAK", 0) != 0;
    for (long step = 0, steps = setting("STEPS", 1000); step < steps; ++step) {
        // volatile: unrolled, this would be several call sites.
        const volatile long layers = step == long_step ? 4 : 3;
        for (long layer = 0; layer < layers; ++layer) launch_layer();
        if (step == checkpoint) save_checkpoint(weights);
        if (leaks) cache_activations();
        for (int polls = getpid() % 3; polls > 0; --polls) cuStreamQuery(nullptr);
        finish_step();
    }
    cuMemFree(weights);
}

NAMED void load_batches(Mutex& queue) {
    for (int batch = 0; batch < 2000; ++batch) {
        queue.lock();
        queue.unlock();
    }
}

NAMED void run_loaders() {
    Mutex queue;
    std::vector<std::thread> loaders;
    for (long i = setting("LOADERS", 4); i > 0; --i) loaders.emplace_back(load_batches, std::ref(queue));
    for (std::thread& loader : loaders) loader.join();
}

}  // namespace

SCENARIO(train) {
    run_loaders();
    if (const char* plugin = std::getenv("PLUGIN")) EXPECT(dlopen(plugin, RTLD_NOW) != nullptr);
    run_steps();
}

// Rank 1 alone saves a checkpoint.
SCENARIO(two_ranks) {
    std::vector<pid_t> ranks;
    for (const char* rank : {"0", "1"}) {
        ranks.push_back(in_child([&] {
            setenv("RANK", rank, 1);
            setenv("WORLD_SIZE", "2", 1);
            if (*rank == '1') setenv("CHECKPOINT_AT", "10", 1);
            execl("/proc/self/exe", "compared", "train", nullptr);
        }));
    }
    for (const pid_t rank : ranks) EXPECT(status_of(rank) == 0);
}

// Five threads and three children, and no CUDA. Its argument is an exit status, or minus a signal.
SCENARIO(threads_and_forks) {
    setenv("LOADERS", "5", 1);
    run_loaders();
    for (int i = 0; i < 3; ++i) EXPECT(status_of(in_child([] {})) == 0);
    std::puts("done");
    std::fflush(stdout);
    if (number_argument() < 0) raise(int(-number_argument()));
    std::exit(int(number_argument()));
}

SCENARIO(use_runtime) {
    void* memory = nullptr;
    EXPECT(cudaSetDevice(0) == cudaSuccess && cudaMalloc(&memory, 64) == cudaSuccess);
    EXPECT(cudaMemset(memory, 0, 64) == cudaSuccess && cudaDeviceSynchronize() == cudaSuccess);
    EXPECT(cudaFree(memory) == cudaSuccess);
}
