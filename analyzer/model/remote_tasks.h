// What is known of Ray and Dask. Only sockets lead from whoever waits for a task to the worker that runs it.
#pragma once

#include <string_view>

#include "analyzer/symbols/frame.h"

namespace gputrace {

bool runs_a_remote_task(const Stack& stack);

// Ray's wait keeps its thread ticking, so the monitor does not find it blocked.
bool awaits_a_remote_task(const Stack& stack);

bool is_command_of_a_ray_worker(std::string_view command);

// For the type of an exception.
bool tells_of_a_dead_remote_worker(std::string_view type);

}  // namespace gputrace
