// A training loop that keeps a buffer from every step. Its weights are never freed either, and are fine.
#include <cuda_runtime_api.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <vector>

static void* device_buffer(size_t bytes) {
    void* buffer = nullptr;
    if (cudaMalloc(&buffer, bytes) != cudaSuccess) std::abort();
    return buffer;
}

static void load_weights(std::vector<void*>& weights) {
    for (int layer = 0; layer < 24; ++layer) weights.push_back(device_buffer(8 << 20));
}

static void record_loss(std::vector<void*>& history) { history.push_back(device_buffer(1 << 20)); }

int main() {
    std::vector<void*> weights;
    std::vector<void*> history;
    load_weights(weights);
    for (int step = 0; step < 200; ++step) {
        void* activations = device_buffer(32 << 20);
        usleep(4000);
        record_loss(history);
        cudaFree(activations);
    }
    std::puts("trained for 200 steps");
}
