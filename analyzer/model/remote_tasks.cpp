#include "analyzer/model/remote_tasks.h"

#include "analyzer/model/stack_kinds.h"

namespace gputrace {

constexpr std::string_view kRayWorker = "/ray/_private/worker.py";

bool runs_a_remote_task(const Stack& stack) {
    return has_own_frames(stack) &&
           (stack.has("main_loop", kRayWorker) || stack.has("_worker", "/distributed/threadpoolexecutor.py"));
}

bool awaits_a_remote_task(const Stack& stack) { return stack.has("get_objects", kRayWorker); }

bool is_command_of_a_ray_worker(std::string_view command) {
    return command.find("/default_worker.py") != std::string_view::npos;
}

bool tells_of_a_dead_remote_worker(std::string_view type) {
    return type.ends_with("KilledWorker") || type.ends_with("ActorDiedError") ||
           type.ends_with("WorkerCrashedError");
}

}  // namespace gputrace
