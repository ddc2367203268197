// Usage: driver MODE. A program on the driver API, which prints one line of JSON.
#define _POSIX_C_SOURCE 200809L
#include <cuda.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#define CHECK(call) check(call, #call)

enum { MIB = 1 << 20, VALUES = 256 };

// The driver compiles this for whichever GPU there is. Each thread adds one to its own value.
static const char ptx[] =
    ".version 6.0\n.target sm_50\n.address_size 64\n"
    ".visible .entry increment(.param .u64 values) {\n"
    "  .reg .b32 %r<2>;\n  .reg .b64 %rd<2>;\n"
    "  ld.param.u64 %rd0, [values];\n  cvta.to.global.u64 %rd0, %rd0;\n"
    "  mov.u32 %r0, %tid.x;\n  mul.wide.u32 %rd1, %r0, 4;\n  add.s64 %rd0, %rd0, %rd1;\n"
    "  ld.global.u32 %r1, [%rd0];\n  add.s32 %r1, %r1, 1;\n  st.global.u32 [%rd0], %r1;\n"
    "  ret;\n}\n";

static CUfunction increment;
static CUstream stream;
static CUdeviceptr values;

static void check(CUresult result, const char* call) {
    if (result == CUDA_SUCCESS) return;
    fprintf(stderr, "%s returned %d\n", call, result);
    exit(1);
}

static void launch(void) {
    void* arguments[] = {&values};
    CHECK(cuLaunchKernel(increment, 1, 1, 1, VALUES, 1, 1, 0, stream, arguments, NULL));
}

static void allocate_and_free(void) {
    CUdeviceptr scratch;
    CHECK(cuMemAlloc(&scratch, 4096));
    CHECK(cuMemFree(scratch));
}

static void set_up(void) {
    CUcontext context;
    CUmodule module;
    CHECK(cuDevicePrimaryCtxRetain(&context, 0));
    CHECK(cuCtxSetCurrent(context));
    CHECK(cuModuleLoadData(&module, ptx));
    CHECK(cuModuleGetFunction(&increment, module, "increment"));
    CHECK(cuStreamCreate(&stream, CU_STREAM_DEFAULT));
    CHECK(cuMemAlloc(&values, VALUES * sizeof(unsigned)));
    CHECK(cuMemsetD32(values, 7, VALUES));
}

static void print_result(size_t more_bytes) {
    unsigned copy[VALUES], sum = 0;
    CHECK(cuStreamSynchronize(stream));
    CHECK(cuMemcpyDtoH(copy, values, sizeof copy));
    for (int i = 0; i < VALUES; i++) sum += copy[i];
    printf("{\"result\": %u, \"bytes\": %zu}\n", sum, sizeof copy + more_bytes);
}

// Its mapping alone keeps it.
static size_t keep_virtual_memory(void) {
    CUmemAllocationProp properties = {.type = CU_MEM_ALLOCATION_TYPE_PINNED,
                                      .location.type = CU_MEM_LOCATION_TYPE_DEVICE};
    size_t bytes;
    CUmemGenericAllocationHandle handle;
    CUdeviceptr address;
    CHECK(cuMemGetAllocationGranularity(&bytes, &properties, CU_MEM_ALLOC_GRANULARITY_MINIMUM));
    CHECK(cuMemCreate(&handle, bytes, &properties, 0));
    CHECK(cuMemAddressReserve(&address, 8 * bytes, 0, 0, 0));
    CHECK(cuMemMap(address, bytes, 0, handle, 0));
    CHECK(cuMemRelease(handle));
    return bytes;
}

static void healthy(void) {
    CUdeviceptr kept;
    size_t pitch;
    CHECK(cuMemAllocPitch(&kept, &pitch, 1000, 100, 4));
    CHECK(cuMemAllocAsync(&kept, MIB, stream));
    size_t bytes = pitch * 100 + MIB + keep_virtual_memory();
    for (int step = 0; step < 500; step++) {
        allocate_and_free();
        launch();
    }
    print_result(bytes);
}

// Global mode is the strictest: one illegal call by a hook would make cuStreamEndCapture fail.
static void capture(void) {
    CUdeviceptr scratch;
    CUgraph graph;
    CUgraphExec executable;
    CHECK(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
    CHECK(cuMemAllocAsync(&scratch, MIB, stream));
    CHECK(cuMemsetD32Async(scratch, 9, VALUES, stream));
    CHECK(cuMemcpyDtoDAsync(values, scratch, VALUES * sizeof(unsigned), stream));
    launch();
    CHECK(cuMemFreeAsync(scratch, stream));
    CHECK(cuStreamEndCapture(stream, &graph));
    CHECK(cuGraphInstantiateWithFlags(&executable, graph, 0));
    for (int replay = 0; replay < 3; replay++) CHECK(cuGraphLaunch(executable, stream));
    print_result(0);
}

__attribute__((noinline)) static void keep_a_block(size_t bytes) {
    CUdeviceptr block;
    CHECK(cuMemAlloc(&block, bytes));
}

// Scratch space is so much larger than a kept block that it is what fails.
static void exhaust(void) {
    size_t available, capacity, kept = 0;
    CHECK(cuMemGetInfo(&available, &capacity));
    size_t block = available / 64 / MIB * MIB;
    for (CUdeviceptr scratch; cuMemAlloc(&scratch, 4 * block) == CUDA_SUCCESS; kept += block) {
        CHECK(cuMemFree(scratch));
        keep_a_block(block);
    }
    printf("{\"kept\": %zu}\n", kept);
    exit(1);
}

static double time_of(void (*operation)(void), int count) {
    struct timespec start, end;
    for (int i = 0; i < count / 10; i++) operation();
    CHECK(cuStreamSynchronize(stream));
    clock_gettime(CLOCK_MONOTONIC, &start);
    for (int i = 0; i < count; i++) operation();
    clock_gettime(CLOCK_MONOTONIC, &end);
    CHECK(cuStreamSynchronize(stream));
    return ((end.tv_sec - start.tv_sec) * 1e9 + (end.tv_nsec - start.tv_nsec)) / count;
}

static void describe(void) {
    char name[256];
    int version;
    CHECK(cuDeviceGetName(name, sizeof name, 0));
    CHECK(cuDriverGetVersion(&version));
    printf("{\"name\": \"%s\", \"version\": %d}\n", name, version);
}

static void timing(void) {
    printf("{\"launch\": %.1f}\n", time_of(launch, 100000));
    printf("{\"allocation\": %.1f}\n", time_of(allocate_and_free, 20000));
}

int main(int count, char** arguments) {
    static const struct {
        const char* name;
        void (*run)(void);
    } modes[] = {{"describe", describe},
                 {"healthy", healthy},
                 {"capture", capture},
                 {"exhaust", exhaust},
                 {"timing", timing}};
    for (size_t i = 0; count == 2 && i < sizeof modes / sizeof *modes; i++) {
        if (strcmp(arguments[1], modes[i].name) != 0) continue;
        CHECK(cuInit(0));
        if (modes[i].run != describe) set_up();
        modes[i].run();
        return 0;
    }
    return 2;
}
