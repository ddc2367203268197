#include "tests/simulated/nccl/streams.h"

#include <cuda.h>
#include <pthread.h>

#include <cstdlib>
#include <deque>
#include <map>

#include "tests/simulated/futex.h"
#include "tests/simulated/spin_lock.h"

namespace simulated {
namespace {

struct Queue {
    std::deque<std::function<void()>> kernels;
    uint32_t launched = 0;
    uint32_t done = 0;
};

SpinLock lock;
auto& queues = *new std::map<std::pair<int, cudaStream_t>, Queue>;

void* run_kernels(void* argument) {
    pthread_setname_np(pthread_self(), "NCCL Progress");
    for (Queue& queue = *static_cast<Queue*>(argument);; count_up(queue.done)) {
        await_count(queue.launched, queue.done + 1);
        lock.lock();
        const std::function<void()> kernel = std::move(queue.kernels.front());
        queue.kernels.pop_front();
        lock.unlock();
        kernel();
    }
}

}  // namespace

void launch(int device, cudaStream_t stream, std::function<void()> kernel) {
    lock.lock();
    Queue& queue = queues[{device, stream}];
    queue.kernels.push_back(std::move(kernel));
    count_up(queue.launched);
    const uint32_t number = queue.launched;
    lock.unlock();
    pthread_t thread;
    if (number == 1 &&
        (pthread_create(&thread, nullptr, run_kernels, &queue) != 0 || pthread_detach(thread) != 0))
        abort();
    int previous = 0;
    cudaGetDevice(&previous);
    cudaSetDevice(device);
    if (cuStreamWaitValue32(stream, CUdeviceptr(&queue.done), number, CU_STREAM_WAIT_VALUE_GEQ) != 0) abort();
    cudaSetDevice(previous);
}

}  // namespace simulated
