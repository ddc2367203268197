// A framework's pool runs out of memory in the forward pass, because the evaluation keeps its outputs.
#include <cuda_runtime_api.h>

#include <cstdio>
#include <cstdlib>
#include <map>
#include <vector>

class Pool {
public:
    void* take(size_t bytes) {
        if (auto cached = cache_.extract(bytes)) return cached.mapped();
        void* block = nullptr;
        if (cudaMalloc(&block, bytes) == cudaSuccess) return block;
        for (const auto& [size, unused] : cache_) cudaFree(unused);
        cache_.clear();
        if (cudaMalloc(&block, bytes) == cudaSuccess) return block;
        std::fputs("cudaMalloc failed: out of memory\n", stderr);
        std::exit(1);
    }

    void give_back(void* block, size_t bytes) { cache_.emplace(bytes, block); }

private:
    std::multimap<size_t, void*> cache_;
};

static Pool pool;

static void load_weights() {
    for (int layer = 0; layer < 32; ++layer) pool.take(16 << 20);
}

static void forward(size_t bytes) { pool.give_back(pool.take(bytes), bytes); }

static void evaluate(std::vector<void*>& outputs) { outputs.push_back(pool.take(4 << 20)); }

int main() {
    std::vector<void*> outputs;
    load_weights();
    for (size_t step = 0;; ++step) {
        forward((96 + step % 2 * 32) << 20);
        evaluate(outputs);
        std::printf("finished step %zu\n", step + 1);
    }
}
