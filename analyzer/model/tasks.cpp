#include "analyzer/model/tasks.h"

#include <fmt/format.h>

#include <algorithm>

#include "analyzer/model/wording.h"

namespace gputrace {
namespace {

bool is_in(const AsyncTask& task, std::string_view file) {
    return !task.stack.frames.empty() && task.stack.frames[0].file.ends_with(file);
}

bool is_in(const AsyncTask& task, std::string_view function, std::string_view file) {
    return is_in(task, file) && task.stack.frames[0].function == function;
}

bool awaits_end_of_child(const AsyncTask& task) {
    return is_in(task, "_wait", "/asyncio/base_subprocess.py");
}
bool reads_a_stream(const AsyncTask& task) { return is_in(task, "_wait_for_data", "/asyncio/streams.py"); }
bool drains_a_stream(const AsyncTask& task) { return is_in(task, "_drain_helper", "/asyncio/streams.py"); }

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

bool may_await_a_subprocess(const AsyncTask& task) {
    return awaits_end_of_child(task) || reads_a_stream(task) || drains_a_stream(task);
}

bool awaits_other_tasks(const AsyncTask& task) {
    return task.awaits_tasks || is_in(task, "/asyncio/taskgroups.py") ||
           is_in(task, "_wait", "/asyncio/tasks.py");
}

bool awaits_a_bare_future(const AsyncTask& task) {
    return !task.has_failed() && primitive_of(task).empty() && !awaits_other_tasks(task);
}

std::string state_of(const AsyncTask& task) {
    if (task.has_failed()) return "died of " + task.exception;
    if (const std::string primitive = primitive_of(task); !primitive.empty()) return "waits in " + primitive;
    if (awaits_end_of_child(task)) return "waits for a child process";
    if (reads_a_stream(task)) return "waits to read from a stream";
    if (drains_a_stream(task)) return "waits for room in a stream";
    return awaits_other_tasks(task) ? "waits for other tasks" : "waits for a future";
}

std::string tell_task(const AsyncTask& task) {
    return fmt::format("a task in {} {}", wording::place(task.stack), state_of(task));
}

}  // namespace gputrace
