#include "analyzer/model/tasks.h"

#include <fmt/format.h>

#include <algorithm>

#include "analyzer/model/wording.h"

namespace gputrace {
namespace {

bool is_in(const AsyncTask& task, std::string_view file) {
    return !task.stack.frames.empty() && task.stack.frames[0].file.ends_with(file);
}

}  // namespace

// A queue's join waits on an event of the queue's.
std::string primitive_of(const AsyncTask& task) {
    const auto outside = std::ranges::find_if_not(task.stack.frames, [](const Frame& frame) {
        return frame.file.ends_with("/asyncio/queues.py") || frame.file.ends_with("/asyncio/locks.py");
    });
    if (outside == task.stack.frames.begin()) return "";
    const Frame& called = outside[-1];
    if (called.file.ends_with("/queues.py")) return "asyncio.Queue." + called.function;
    const bool is_taking = called.function == "acquire" || called.function == "__aenter__";
    return fmt::format("asyncio.{}.{}", task.primitive_class, is_taking ? "acquire" : called.function);
}

bool awaits_a_subprocess(const AsyncTask& task) {
    return is_in(task, "/asyncio/base_subprocess.py") && task.stack.frames[0].function == "_wait";
}

bool awaits_other_tasks(const AsyncTask& task) {
    return task.awaits_tasks || is_in(task, "/asyncio/taskgroups.py") ||
           (is_in(task, "/asyncio/tasks.py") && task.stack.frames[0].function == "_wait");
}

bool awaits_a_bare_future(const AsyncTask& task) {
    return !task.has_failed() && primitive_of(task).empty() && !awaits_other_tasks(task);
}

std::string state_of(const AsyncTask& task) {
    if (task.has_failed()) return "died of " + task.exception;
    if (const std::string primitive = primitive_of(task); !primitive.empty()) return "waits in " + primitive;
    if (awaits_a_subprocess(task)) return "waits for a child process";
    return awaits_other_tasks(task) ? "waits for other tasks" : "waits for a future";
}

std::string tell_task(const AsyncTask& task) {
    return fmt::format("a task in {} {}", wording::place(task.stack), state_of(task));
}

}  // namespace gputrace
