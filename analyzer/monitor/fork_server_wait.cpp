#include "analyzer/monitor/fork_server_wait.h"

#include <algorithm>

namespace gputrace::monitor {
namespace {

// The worker's pid is the one among the attributes of its Popen that is another process of the job. Or 0.
int32_t worker_of(uint64_t popen, int32_t own, Instruments& instruments, const Roster& roster) {
    constexpr size_t kFirstDigit = 24;
    constexpr int kDepth = 3;  // its dict, that one's values, and they
    for (const uint64_t address : ObjectSearch(instruments.objects, "int").within(kDepth, {popen})) {
        if (instruments.objects.type_name(address) != "int") continue;
        const int32_t pid =
            instruments.memory.read<int32_t>(instruments.python.place_of(address, kFirstDigit)).value_or(0);
        const std::optional<Status> status = roster.members().contains(pid) ? status_of(pid) : std::nullopt;
        const std::optional<Status> server = status ? status_of(status->parent) : std::nullopt;
        if (server && server->parent == own) return pid;
    }
    return 0;
}

}  // namespace

bool interpret_join_of_worker(const Subject& subject, Instruments& instruments, const Roster& roster,
                              Doing& doing) {
    const auto poll = std::ranges::find_if(subject.python_frames, [](const PythonFrame& frame) {
        return !frame.frame.file.ends_with("/selectors.py") && !frame.frame.file.ends_with("/connection.py");
    });
    if (doing.is_timed || poll == subject.python_frames.end() || poll->frame.function != "poll" ||
        !poll->frame.is_in("/multiprocessing/popen_forkserver.py"))
        return false;
    doing.awaited = Awaited::child;
    doing.object.clear();
    doing.address =
        worker_of(instruments.python.variable(*poll, "self"), subject.task().pid, instruments, roster);
    return true;
}

}  // namespace gputrace::monitor
