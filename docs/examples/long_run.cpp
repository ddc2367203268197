// A correct training loop. Its argument is the number of steps.
#include <cuda.h>

#include <cstdio>
#include <cstdlib>

static void check(CUresult result) {
    if (result != CUDA_SUCCESS) std::abort();
}

// The simulated device takes any handle for a kernel.
static void run_layer() {
    check(cuLaunchKernel(reinterpret_cast<CUfunction>(1), 64, 1, 1, 256, 1, 1, 0, nullptr, nullptr, nullptr));
}

static void train_step(int layers) {
    for (int layer = 0; layer < layers; ++layer) run_layer();
    check(cuCtxSynchronize());
}

int main(int argc, char** argv) {
    const long steps = argc > 1 ? std::strtol(argv[1], nullptr, 10) : 100;
    CUcontext context = nullptr;
    check(cuInit(0));
    check(cuDevicePrimaryCtxRetain(&context, 0));
    check(cuCtxSetCurrent(context));
    for (long step = 0; step < steps; ++step) train_step(24);
    std::printf("trained for %ld steps\n", steps);
}
