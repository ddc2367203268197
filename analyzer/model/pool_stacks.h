// The parts of a multiprocessing.Pool, known by their stacks.
#pragma once

#include "analyzer/symbols/names.h"

namespace gputrace {

enum class PoolPart {
    supervisor,     // the thread that replaces workers
    result_thread,  // which also runs the callbacks
    callback,
    worker,
    worker_start,
};

bool is_in_pool(const Stack& stack, PoolPart part);

// For the stack of a waiting thread: whether it waits for a pool's result, or for the pool to finish.
bool awaits_pool(const Stack& stack);

}  // namespace gputrace
