// Usage: runtime MODE. A program with a static runtime, which prints one line of JSON.
#include <cuda_runtime_api.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define CHECK(call) check(call, #call)

enum { MIB = 1 << 20, BYTES = 1024 };

static cudaStream_t stream;
static void* values;

// Skips the runtime's teardown, so that the trace ends with what was printed.
static void finish(int status) {
    fflush(stdout);
    _exit(status);
}

static void check(cudaError_t error, const char* call) {
    if (error == cudaSuccess) return;
    fprintf(stderr, "%s: %s\n", call, cudaGetErrorString(error));
    finish(1);
}

static void print_result(size_t more_bytes) {
    unsigned char copy[BYTES];
    unsigned sum = 0;
    CHECK(cudaStreamSynchronize(stream));
    CHECK(cudaMemcpy(copy, values, BYTES, cudaMemcpyDeviceToHost));
    for (int i = 0; i < BYTES; i++) sum += copy[i];
    printf("{\"result\": %u, \"bytes\": %zu}\n", sum, BYTES + more_bytes);
    finish(0);
}

static void healthy(void) {
    void *kept, *scratch;
    size_t pitch;
    CHECK(cudaMallocPitch(&kept, &pitch, 1000, 100));
    CHECK(cudaMallocAsync(&kept, MIB, stream));
    CHECK(cudaMallocHost(&kept, MIB));
    for (int step = 0; step < 200; step++) {
        CHECK(cudaMalloc(&scratch, MIB));
        CHECK(cudaMemsetAsync(scratch, step, BYTES, stream));
        CHECK(cudaMemcpyAsync(values, scratch, BYTES, cudaMemcpyDeviceToDevice, stream));
        CHECK(cudaStreamSynchronize(stream));
        CHECK(cudaFree(scratch));
    }
    print_result(pitch * 100 + MIB);
}

static void capture(void) {
    void* scratch;
    cudaGraph_t graph;
    cudaGraphExec_t executable;
    CHECK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
    CHECK(cudaMallocAsync(&scratch, MIB, stream));
    CHECK(cudaMemsetAsync(scratch, 9, BYTES, stream));
    CHECK(cudaMemcpyAsync(values, scratch, BYTES, cudaMemcpyDeviceToDevice, stream));
    CHECK(cudaFreeAsync(scratch, stream));
    CHECK(cudaStreamEndCapture(stream, &graph));
    CHECK(cudaGraphInstantiateWithFlags(&executable, graph, 0));
    for (int replay = 0; replay < 3; replay++) CHECK(cudaGraphLaunch(executable, stream));
    print_result(0);
}

__attribute__((noinline)) static void keep_a_block(size_t bytes) {
    void* block;
    CHECK(cudaMalloc(&block, bytes));
}

// Scratch space is so much larger than a kept block that it is what fails.
static void exhaust(void) {
    size_t available, capacity, kept = 0;
    CHECK(cudaMemGetInfo(&available, &capacity));
    size_t block = available / 64 / MIB * MIB;
    for (void* scratch; cudaMalloc(&scratch, 4 * block) == cudaSuccess; kept += block) {
        CHECK(cudaFree(scratch));
        keep_a_block(block);
    }
    printf("{\"kept\": %zu}\n", kept);
    finish(1);
}

int main(int count, char** arguments) {
    if (count != 2) return 2;
    cudaError_t error = cudaSetDevice(0);
    if (error == cudaErrorInsufficientDriver) {
        puts("{\"skip\": \"the driver is too old for this runtime\"}");
        return 0;
    }
    CHECK(error);
    CHECK(cudaStreamCreate(&stream));
    CHECK(cudaMalloc(&values, BYTES));
    if (strcmp(arguments[1], "healthy") == 0) healthy();
    if (strcmp(arguments[1], "capture") == 0) capture();
    if (strcmp(arguments[1], "exhaust") == 0) exhaust();
    return 2;
}
