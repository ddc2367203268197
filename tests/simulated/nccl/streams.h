// Runs a stream's operations in order on a thread of its own, as the device would.
#pragma once

#include <cuda_runtime_api.h>

#include <functional>

namespace simulated {

// Whatever waits for `stream`, of `device`, waits for `kernel` to return.
void launch(int device, cudaStream_t stream, std::function<void()> kernel);

}  // namespace simulated
