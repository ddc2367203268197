#include <cuda_runtime_api.h>

extern "C" int initialize() { return cudaSetDevice(0); }

// Keeps 1,000 bytes, and leaves an error in its own copy of the runtime. Returns 0 if all went as it should.
extern "C" int run_plugin() {
    void* kept = nullptr;
    void* scratch = nullptr;
    if (cudaGetLastError() != cudaSuccess || cudaMalloc(&kept, 1000) != cudaSuccess) return 1;
    if (cudaMalloc(&scratch, 50) != cudaSuccess || cudaStreamSynchronize(nullptr) != cudaSuccess) return 2;
    if (cudaFree(scratch) != cudaSuccess) return 3;
    cudaFree(scratch);
    return cudaPeekAtLastError() != cudaSuccess ? 0 : 4;
}
