// Prints what a few runtime calls return. Built as a program and as a plugin, with each real runtime.
#include <cuda_runtime_api.h>

#include <cstdio>

extern "C" void use_runtime() {
    int version = 0;
    cudaRuntimeGetVersion(&version);
    printf("version %d\n", version);
    void* memory = nullptr;
    printf("cudaMalloc %d\n", cudaMalloc(&memory, 4096));
    // Each copy of the runtime has its own last error, so this shows which copy the call went to.
    printf("cudaGetLastError %d\n", cudaGetLastError());
    int count = 0;
    printf("cudaGetDeviceCount %d\n", cudaGetDeviceCount(&count));
    printf("cudaDeviceSynchronize %d\n", cudaDeviceSynchronize());
    printf("cudaFree %d\n", cudaFree(memory));
}

int main() { use_runtime(); }
