// A framework starts up with a cuBLAS that is older than the GPU. Nothing is wrong with this program.
#include <cuda_runtime_api.h>
#include <dlfcn.h>

#include <cstdio>
#include <cstdlib>

static void* open_blas() {
    void* library = dlopen("libcublas.so.10", RTLD_NOW);
    if (library == nullptr) {
        std::fprintf(stderr, "%s\n", dlerror());
        std::exit(1);
    }
    std::fputs("Successfully opened dynamic library libcublas.so.10\n", stderr);
    const auto create = reinterpret_cast<int (*)(void**)>(dlsym(library, "cublasCreate_v2"));
    void* handle = nullptr;
    if (create(&handle) != 0) std::abort();
    return handle;
}

int main() {
    if (cudaFree(nullptr) != cudaSuccess) std::abort();
    open_blas();
    std::puts("ready to train");
}
