#include "analyzer/cli/probe.h"

#include <dlfcn.h>
#include <fmt/format.h>

#include <cstdint>
#include <mutex>
#include <stdexcept>
#include <thread>

#include "analyzer/cli/commands.h"
#include "analyzer/model/wording.h"

namespace gputrace::cli {
namespace {

// NVIDIA's functions return 0 for success.
template <class... Arguments>
void call(void* function, const char* name, Arguments... arguments) {
    if (function == nullptr) throw std::runtime_error(fmt::format("the library has no {}", name));
    const int result = reinterpret_cast<int (*)(Arguments...)>(function)(arguments...);
    if (result != 0) throw std::runtime_error(fmt::format("{} failed with error {}", name, result));
}

template <class... Arguments>
void call_in(void* library, const char* name, Arguments... arguments) {
    call(dlsym(library, name), name, arguments...);
}

// With a thread, which makes the recorder start its monitor.
std::string take_lock() {
    std::mutex mutex;
    std::thread([&] { const std::lock_guard held(mutex); }).join();
    return "took a lock";
}

// The way in which the CUDA runtime finds a function: by cuGetProcAddress, since 11.3.
void* look_up(void* driver, int version, const char* name, const char* symbol) {
    void* function = dlsym(driver, symbol);
    if (version >= 11030) call_in(driver, "cuGetProcAddress", name, &function, 11030, uint64_t{0});
    return function;
}

std::string allocate_on_gpu(void* driver) {
    int version = 0;
    int count = 0;
    int device = 0;
    char name[256] = {};
    void* context = nullptr;
    uint64_t address = 0;
    call_in(driver, "cuDriverGetVersion", &version);
    call_in(driver, "cuInit", 0U);
    call_in(driver, "cuDeviceGetCount", &count);
    call_in(driver, "cuDeviceGet", &device, 0);
    call_in(driver, "cuDeviceGetName", name, int(sizeof name - 1), device);
    call_in(driver, "cuDevicePrimaryCtxRetain", &context, device);
    call_in(driver, "cuCtxSetCurrent", context);
    call(look_up(driver, version, "cuMemAlloc", "cuMemAlloc_v2"), "cuMemAlloc", &address, size_t{4096});
    call_in(driver, "cuMemFree_v2", address);
    return fmt::format("driver for CUDA {}.{}, {} ({})", version / 1000, version % 1000 / 10,
                       wording::counted(count, "device"), name);
}

std::string count_gpus(void* nvml) {
    unsigned count = 0;
    call_in(nvml, "nvmlInit_v2");
    call_in(nvml, "nvmlDeviceGetCount_v2", &count);
    return wording::counted(count, "device");
}

}  // namespace

int probe(std::ostream& stream, const std::string& what) {
    try {
        if (what == "locks") {
            stream << take_lock() << '\n';
            return kHealthy;
        }
        void* library = dlopen(what == "cuda" ? "libcuda.so.1" : "libnvidia-ml.so.1", RTLD_NOW);
        if (library == nullptr) {
            stream << dlerror() << '\n';
            return kProbeFoundNothing;
        }
        stream << (what == "cuda" ? allocate_on_gpu(library) : count_gpus(library)) << '\n';
        return kHealthy;
    } catch (const std::exception& failure) {
        stream << failure.what() << '\n';
        return kAlarming;
    }
}

}  // namespace gputrace::cli
