#include "analyzer/monitor/tickers.h"

#include <algorithm>

#include "analyzer/monitor/loop_source.h"
#include "analyzer/monitor/python_tasks.h"
#include "analyzer/symbols/source_code.h"

namespace gputrace::monitor {
namespace {

bool is_ticker(const AsyncTask& task) {
    const std::vector<Frame>& frames = task.stack.frames;
    return frames.size() > 1 && frames[0].function == "sleep" &&
           frames[0].file.ends_with("/asyncio/tasks.py") &&
           loop_around(symbols::lines_of(frames[1].file), frames[1].line).value_or(Loop{}).only_passes_time;
}

// While a thread sleeps, that stays the same.
std::optional<uint64_t> runtime_if_asleep(Task task) {
    const std::optional<Counters> counters = counters_of(task);
    return counters && system_call_of(task).is_blocked() ? std::optional(counters->runtime) : std::nullopt;
}

}  // namespace

std::optional<std::vector<AsyncTask>> tasks_beside_tickers(const Subject& subject, Instruments& instruments) {
    constexpr int kAttempts = 5;
    for (int attempt = 0; attempt < kAttempts; ++attempt) {
        const std::optional<uint64_t> runtime = runtime_if_asleep(subject.task());
        const std::vector<PythonFrame> frames = instruments.python.frames(subject.python_state());
        if (!runtime || !is_idle_event_loop(frames)) continue;
        std::vector<AsyncTask> tasks = read_tasks(instruments.memory, instruments.python, instruments.objects,
                                                  subject.python_state(), frames);
        const size_t timers = count_timers(instruments.python, instruments.objects, frames);
        if (runtime != runtime_if_asleep(subject.task())) continue;
        const size_t tickers = std::erase_if(tasks, is_ticker);
        if (tickers == 0 || tickers != timers || tasks.empty()) break;
        return tasks;
    }
    return std::nullopt;
}

}  // namespace gputrace::monitor
