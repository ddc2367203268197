// Stands in for a profiler's library: it is preloaded, has a thread and locks of its own, and notes each
// launch in a buffer that it never empties. TOOL_FAULT chooses what goes wrong with it.
#include <cuda.h>
#include <dlfcn.h>
#include <pthread.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cstdint>
#include <cstdlib>
#include <string_view>

namespace {

constexpr size_t kRecords = 20480;

pthread_mutex_t buffer_lock = PTHREAD_MUTEX_INITIALIZER;
pthread_mutex_t flush_lock = PTHREAD_MUTEX_INITIALIZER;
uint64_t* records;
size_t record_count;

bool has_fault(std::string_view name) {
    const char* fault = std::getenv("TOOL_FAULT");
    return fault != nullptr && fault == name;
}

[[gnu::noinline]] void* flush_for_ever(void*) {
    pthread_mutex_lock(&flush_lock);
    pthread_mutex_lock(&buffer_lock);
    pthread_mutex_unlock(&buffer_lock);
    pthread_mutex_unlock(&flush_lock);
    for (;;) pause();
}

void start_flusher() {
    pthread_t thread;
    pthread_create(&thread, nullptr, flush_for_ever, nullptr);
}

[[gnu::noinline]] void append_activity_record(uint64_t value) {
    pthread_mutex_lock(&buffer_lock);
    if (records == nullptr) {
        const size_t bytes = kRecords * sizeof *records;
        records =
            static_cast<uint64_t*>(mmap(nullptr, 2 * bytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
        mprotect(records, bytes, PROT_READ | PROT_WRITE);
        // In the opposite order to the flusher's.
        pthread_mutex_lock(&flush_lock);
        pthread_mutex_unlock(&flush_lock);
        start_flusher();
    }
    if (has_fault("deadlock")) pthread_mutex_lock(&buffer_lock);
    if (has_fault("leak")) {
        CUdeviceptr scratch = 0;
        reinterpret_cast<decltype(&cuMemAlloc)>(dlsym(RTLD_DEFAULT, "cuMemAlloc_v2"))(&scratch, 1 << 16);
    }
    records[has_fault("overflow") ? record_count++ : 0] = value;
    pthread_mutex_unlock(&buffer_lock);
}

}  // namespace

CUresult cuLaunchKernel(CUfunction function, unsigned grid_x, unsigned grid_y, unsigned grid_z,
                        unsigned block_x, unsigned block_y, unsigned block_z, unsigned shared,
                        CUstream stream, void** parameters, void** extra) {
    static const auto real = reinterpret_cast<decltype(&cuLaunchKernel)>(dlsym(RTLD_NEXT, "cuLaunchKernel"));
    append_activity_record(grid_x);
    return real(function, grid_x, grid_y, grid_z, block_x, block_y, block_z, shared, stream, parameters,
                extra);
}
