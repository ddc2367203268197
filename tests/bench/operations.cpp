#include <cuda.h>
#include <spawn.h>

#include "tests/bench/rounds.h"

SCENARIO(thread) {
    serve_rounds([] { std::thread([] {}).join(); });
}

SCENARIO(fork_and_wait) {
    serve_rounds([] { status_of(in_child([] {})); });
}

SCENARIO(spawn_and_wait) {
    serve_rounds([] {
        char name[] = "true";
        char* command[] = {name, nullptr};
        pid_t child = 0;
        EXPECT(posix_spawnp(&child, name, nullptr, nullptr, command, environ) == 0 && status_of(child) == 0);
    });
}

SCENARIO(heap) {
    serve_rounds([] {
        void* volatile block = std::malloc(64);
        std::free(block);
    });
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
    serve_rounds([&] {
        EXPECT(cuLaunchKernel(kernel, 1, 1, 1, 1, 1, 1, 0, nullptr, nullptr, nullptr) == CUDA_SUCCESS);
    });
}

SCENARIO(allocation) {
    use_device();
    serve_rounds([] {
        CUdeviceptr memory = 0;
        EXPECT(cuMemAlloc(&memory, 4096) == CUDA_SUCCESS && cuMemFree(memory) == CUDA_SUCCESS);
    });
}
