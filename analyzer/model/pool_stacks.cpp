#include "analyzer/model/pool_stacks.h"

#include <algorithm>
#include <functional>

#include "analyzer/model/stack_kinds.h"

namespace gputrace {
namespace {

bool is_pool_s(const Frame& frame) { return frame.is_in("/multiprocessing/pool.py"); }

std::string_view function_of(PoolPart part) {
    switch (part) {
        case PoolPart::making: return "__init__";
        case PoolPart::supervisor: return "_handle_workers";
        case PoolPart::result_thread: return "_handle_results";
        case PoolPart::callback: return "_set";
        case PoolPart::worker: return "worker";
        case PoolPart::worker_start: return "_repopulate_pool_static";
        case PoolPart::termination: return "_terminate_pool";
        case PoolPart::input: return "_guarded_task_generation";
    }
    return "";
}

// A forked worker's stack goes on with its parent's.
bool has_task_inside(const Stack& stack, std::string_view function, std::string_view file) {
    const auto worker = std::ranges::find_if(
        stack.frames, [&](const Frame& frame) { return frame.function == function && frame.is_in(file); });
    return worker != stack.frames.end() &&
           !std::all_of(stack.frames.begin(), worker, std::mem_fn(&Frame::is_standard));
}

// The one that called into `threading`.
auto waiting_frame(const Stack& stack) {
    return std::ranges::find_if(stack.frames, [](const Frame& frame) {
        return frame.is_python && !frame.file.ends_with("/threading.py");
    });
}

}  // namespace

bool is_in_pool(const Stack& stack, PoolPart part) {
    return std::ranges::any_of(stack.frames, [&](const Frame& frame) {
        return is_pool_s(frame) && frame.function == function_of(part);
    });
}

bool is_in_manager(const Stack& stack, std::string_view function) {
    return stack.has(function, "/multiprocessing/managers.py");
}

bool calls_a_manager(const Stack& stack) { return is_in_manager(stack, "_callmethod"); }

bool is_in_executor_task(const Stack& stack) { return stack.has("run", "/concurrent/futures/thread.py"); }

bool is_in_pool_task(const Stack& stack) {
    return has_task_inside(stack, "worker", "/multiprocessing/pool.py");
}

bool is_in_process_executor_task(const Stack& stack) {
    return has_task_inside(stack, "_process_worker", "/concurrent/futures/process.py");
}

// A batch has the same name as the call that the program makes, but joblib is its caller.
bool is_in_joblib_task(const Stack& stack) {
    const Frame* callee = nullptr;
    for (const Frame& frame : stack.frames) {
        if (!frame.is_python) continue;
        if (callee != nullptr && callee->function == "__call__" && callee->is_in("/joblib/parallel.py") &&
            frame.file.find("/joblib/") != std::string::npos)
            return true;
        callee = &frame;
    }
    return false;
}

bool awaits_joblib(const Stack& stack) {
    return is_in_python_function(stack, "_retrieve", "/joblib/parallel.py");
}

bool is_in_any_pool_s_task(const Stack& stack) {
    return is_in_joblib_task(stack) || is_in_executor_task(stack) || is_in_pool_task(stack) ||
           is_in_process_executor_task(stack);
}

bool is_in_data_loader_task(const Stack& stack) {
    return stack.has("fetch", "/torch/utils/data/_utils/fetch.py");
}

bool serves_a_pool(const Stack& stack) {
    const Frame* routine = python_routine_of(stack);
    return routine != nullptr && (is_pool_s(*routine) || routine->is_in("/multiprocessing/queues.py") ||
                                  routine->file.find("/concurrent/futures/") != std::string::npos);
}

bool is_idle_in_a_pool(const Stack& stack) {
    const auto is_program_s = [](const Frame& frame) { return frame.is_python && !frame.is_standard(); };
    return serves_a_pool(stack) && !is_in_executor_task(stack) &&
           std::ranges::none_of(stack.frames, is_program_s);
}

bool awaits_several_futures(const Stack& stack) {
    const auto caller = waiting_frame(stack);
    return caller != stack.frames.end() && caller->file.ends_with("/concurrent/futures/_base.py") &&
           (caller->function == "wait" || caller->function == "as_completed");
}

bool awaits_pool(const Stack& stack) {
    const auto caller = waiting_frame(stack);
    return caller != stack.frames.end() && is_pool_s(*caller) &&
           (caller->function == "wait" || caller->function == "next" || caller->function == "join");
}

}  // namespace gputrace
