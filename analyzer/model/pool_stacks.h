// The parts of a multiprocessing.Pool or an executor, known by their stacks.
#pragma once

#include "analyzer/symbols/names.h"

namespace gputrace {

enum class PoolPart {
    making,
    supervisor,     // the thread that replaces workers
    result_thread,  // which also runs the callbacks
    callback,
    worker,
    worker_start,
    termination,
    input,  // the thread that hands out tasks, as it takes the next from the program's iterable
};

bool is_in_pool(const Stack& stack, PoolPart part);

// In the server of a multiprocessing.Manager: `serve_forever`, `accepter` or `serve_client`.
bool is_in_manager(const Stack& stack, std::string_view function);

// In a method of one of its proxies.
bool calls_a_manager(const Stack& stack);

// Of a ThreadPoolExecutor's.
bool is_in_executor_task(const Stack& stack);

// Of a multiprocessing pool's, or a ProcessPoolExecutor's: its worker runs more than the standard library.
bool is_in_pool_task(const Stack& stack);
bool is_in_process_executor_task(const Stack& stack);

// Of joblib's, whichever of its backends runs it.
bool is_in_joblib_task(const Stack& stack);

// For the stack of a sleeping thread: whether joblib is polling for the results of those.
bool awaits_joblib(const Stack& stack);

// Any of those four.
bool is_in_any_pool_s_task(const Stack& stack);

// Of a PyTorch DataLoader's worker, as it fetches a batch.
bool is_in_data_loader_task(const Stack& stack);

// Whether the thread is one of a pool's, an executor's or a multiprocessing queue's.
bool serves_a_pool(const Stack& stack);

// The same, for the stack of a waiting thread that runs no task or callback.
bool is_idle_in_a_pool(const Stack& stack);

// For the stack of a waiting thread: whether it waits for a pool's result, or for the pool to finish.
bool awaits_pool(const Stack& stack);

// In concurrent.futures' `wait` or `as_completed`.
bool awaits_several_futures(const Stack& stack);

}  // namespace gputrace
