// Its constructor runs under the loader's lock, and waits for a thread that makes its first CUDA calls.
#include <cuda_runtime_api.h>
#include <pthread.h>

namespace {

cudaError_t result = cudaErrorUnknown;

void* warm_up(void*) {
    void* kept = nullptr;
    result = cudaMalloc(&kept, 1000);
    return nullptr;
}

[[gnu::constructor]] void on_load() {
    pthread_t thread;
    if (cudaFree(nullptr) == cudaSuccess && pthread_create(&thread, nullptr, warm_up, nullptr) == 0)
        pthread_join(thread, nullptr);
}

}  // namespace

extern "C" int run_plugin() { return result; }
