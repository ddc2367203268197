// Ways to reach the driver from a program that links to no CUDA library. Each keeps 1,000 bytes.
#include <cudaTypedefs.h>
#include <dlfcn.h>
#include <sys/mman.h>

#include <vector>

#include "tests/scenarios/scenario.h"

static void* load(const char* name, int scope = RTLD_LOCAL) {
    void* library = dlopen(name, RTLD_NOW | scope);
    EXPECT(library != nullptr);
    return library;
}

// `find` takes a public name and the exported one.
template <class Find>
NAMED static void allocate_through(Find find) {
    CUcontext context = nullptr;
    CUdeviceptr memory = 0;
    EXPECT(reinterpret_cast<PFN_cuInit_v2000>(find("cuInit", "cuInit"))(0) == 0);
    const char* retain = "cuDevicePrimaryCtxRetain";
    EXPECT(reinterpret_cast<PFN_cuDevicePrimaryCtxRetain_v7000>(find(retain, retain))(&context, 0) == 0);
    EXPECT(reinterpret_cast<PFN_cuCtxSetCurrent_v4000>(find("cuCtxSetCurrent", "cuCtxSetCurrent"))(context) ==
           0);
    EXPECT(reinterpret_cast<PFN_cuMemAlloc_v3020>(find("cuMemAlloc", "cuMemAlloc_v2"))(&memory, 1000) == 0);
}

SCENARIO(dlsym_on_a_handle) {
    void* driver = load("libcuda.so.1");
    allocate_through([&](const char*, const char* symbol) { return dlsym(driver, symbol); });
    EXPECT(dlsym(driver, "cuNoSuchFunction") == nullptr && dlerror() != nullptr);
    EXPECT(dlsym(driver, "cuInit") != nullptr && dlerror() == nullptr);
    EXPECT(dlsym(RTLD_DEFAULT, "cuInit") == nullptr && dlerror() != nullptr);
}

SCENARIO(dlsym_in_the_global_scope) {
    load("libcuda.so.1", RTLD_GLOBAL);
    allocate_through([&](const char*, const char* symbol) { return dlsym(RTLD_DEFAULT, symbol); });
}

SCENARIO(proc_address_of_cuda_11) {
    const auto get =
        reinterpret_cast<PFN_cuGetProcAddress_v11030>(dlsym(load("libcuda.so.1"), "cuGetProcAddress"));
    allocate_through([&](const char* name, const char*) {
        void* function = nullptr;
        EXPECT(get(name, &function, 11080, 0) == CUDA_SUCCESS);
        return function;
    });
}

SCENARIO(proc_address_of_itself) {
    const auto first =
        reinterpret_cast<PFN_cuGetProcAddress_v12000>(dlsym(load("libcuda.so.1"), "cuGetProcAddress_v2"));
    void* second = nullptr;
    EXPECT(first("cuGetProcAddress", &second, 12000, 0, nullptr) == CUDA_SUCCESS);
    allocate_through([&](const char* name, const char*) {
        void* function = nullptr;
        EXPECT(reinterpret_cast<PFN_cuGetProcAddress_v12000>(second)(name, &function, 12000, 0, nullptr) ==
               CUDA_SUCCESS);
        return function;
    });
    EXPECT(first("cuNoSuchFunction", &second, 12000, 0, nullptr) == CUDA_SUCCESS && second == nullptr);
}

SCENARIO(driver_entry_point) {
    using Get = int (*)(const char*, void**, unsigned, unsigned long long, void*);
    const auto get =
        reinterpret_cast<Get>(dlsym(load("libcudart.so.13"), "cudaGetDriverEntryPointByVersion"));
    allocate_through([&](const char* name, const char*) {
        void* function = nullptr;
        EXPECT(get(name, &function, 12000, 0, nullptr) == 0);
        return function;
    });
}

SCENARIO(runtime_by_name) {
    void* memory = nullptr;
    EXPECT(reinterpret_cast<int (*)(void**, size_t)>(dlsym(load("libcudart.so.12"), "cudaMalloc"))(
               &memory, 1000) == 0);
}

SCENARIO(plugins) {
    for (char** path = arguments; *path != nullptr; ++path)
        EXPECT(reinterpret_cast<int (*)()>(dlsym(load(*path), "run_plugin"))() == 0);
}

SCENARIO(beside_namesakes) {
    load("libnccl.so.2");
    plugins();
    dlsym_on_a_handle();
}

SCENARIO(closes_a_second_copy) {
    void* copy = load(arguments[0]);
    const auto first = reinterpret_cast<int (*)()>(dlsym(load(arguments[1]), "run_plugin"));
    const auto second = reinterpret_cast<int (*)()>(dlsym(load(arguments[2]), "run_plugin"));
    EXPECT(first() == 0 && dlclose(copy) == 0);
    const std::vector<std::string> over_what_was_freed(2000, std::string(100, 'A'));
    EXPECT(second() == 0);
}

// Prints what each plugin returns, which is 1 if an earlier one has left its error in the same runtime.
SCENARIO(plugins_beside_a_global_runtime) {
    for (char** path = arguments; *path != nullptr; ++path) {
        const bool is_runtime = std::string(*path).starts_with("libcudart");
        void* library = load(*path, is_runtime ? RTLD_GLOBAL : RTLD_LOCAL);
        if (!is_runtime) std::printf("%d\n", reinterpret_cast<int (*)()>(dlsym(library, "run_plugin"))());
    }
}

// The plugin comes back where it was, and its runtime elsewhere.
SCENARIO(reloads_before_dlclose_returns) {
    static Dl_info runtime;
    static const auto run = [](void* plugin) {
        EXPECT(reinterpret_cast<int (*)()>(dlsym(plugin, "run_plugin"))() == 0);
    };
    load("libcuda.so.1");
    void* plugin = load(arguments[0]);
    run(plugin);
    EXPECT(dladdr(dlsym(plugin, "cudaPeekAtLastError"), &runtime) != 0);
    *static_cast<void (**)()>(dlsym(RTLD_DEFAULT, "after_closing")) = [] {
        EXPECT(mmap(runtime.dli_fbase, 4096, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED_NOREPLACE, -1,
                    0) == runtime.dli_fbase);
        run(load(arguments[0]));
        std::puts("reloaded");
    };
    EXPECT(dlclose(plugin) == 0);
}

SCENARIO(odd_driver) {
    void* driver = load(arguments[0]);
    void* function = nullptr;
    EXPECT(reinterpret_cast<PFN_cuMemAlloc_v3020>(dlsym(driver, "cuMemAlloc_v2"))(nullptr, 1000) ==
           CUDA_SUCCESS);
    EXPECT(reinterpret_cast<PFN_cuGetProcAddress_v12000>(dlsym(driver, "cuGetProcAddress_v2"))(
               "cuMemAlloc", &function, 99000, 0, nullptr) == CUDA_SUCCESS);
    Dl_info found;
    EXPECT(dladdr(function, &found) != 0 && std::string(found.dli_fname) == arguments[0]);
}

// Prints the library that a function is in.
SCENARIO(whose_function) {
    Dl_info found;
    EXPECT(dladdr(dlsym(load("libcuda.so.1"), "cuMemAlloc_v2"), &found) != 0);
    std::puts(found.dli_fname);
    // From here the next one is the shim's, which it would not be if dlsym took the shim for its caller.
    EXPECT(dlsym(RTLD_NEXT, "pthread_mutex_lock") == dlsym(RTLD_DEFAULT, "pthread_mutex_lock"));
}
