#include "analyzer/monitor/tried_file_lock.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>

#include "analyzer/model/stack_kinds.h"
#include "analyzer/monitor/loop_source.h"
#include "analyzer/monitor/proc.h"
#include "analyzer/symbols/source_code.h"

namespace gputrace::monitor {
namespace {

// By descriptor, without pipes and sockets.
std::map<int32_t, std::string> open_files(int32_t pid) {
    std::map<int32_t, std::string> files;
    for (const int32_t descriptor : numbers_in(fmt::format("/proc/{}/fd", pid))) {
        if (std::string path = target_of(pid, descriptor); path.starts_with('/'))
            files.emplace(descriptor, std::move(path));
    }
    return files;
}

// Of the files that the process has open, those that another opening keeps locked against this call.
std::map<std::string, FileLock> locked_files(int32_t pid, Descriptors& descriptors, std::string_view call) {
    std::map<std::string, FileLock> locks;
    for (const auto& [descriptor, path] : open_files(pid)) {
        if (info_of(pid, descriptor).find("\nlock:") != std::string::npos) continue;
        FileLock lock = descriptors.lock_against(pid, path, descriptor);
        if (!lock.keepers.empty() && lock.is_by_flock == (call == "flock"))
            locks.emplace(path, std::move(lock));
    }
    return locks;
}

// It sleeps in its busy handler. In WAL mode every connection has read locks, and a writer's is on
// "NAME-shm".
std::vector<int32_t> interpret_busy_database(int32_t pid, Descriptors& descriptors,
                                             read::SeenThread& thread) {
    std::map<std::string, std::vector<int32_t>> locked;
    for (const auto& [descriptor, path] : open_files(pid)) {
        if (std::vector<int32_t> writers = descriptors.other_writers_of(pid, path); !writers.empty())
            locked.emplace(path, std::move(writers));
    }
    if (locked.size() != 1) return {};
    // It counts its tries.
    if (thread.activity == Activity::computing) thread.activity = Activity::polling;
    thread.awaited = Awaited::file_lock;
    thread.system_call = kBusyDatabase;
    thread.object = locked.begin()->first;
    return locked.begin()->second;
}

bool is_asleep_in_sqlite(const read::SeenThread& thread) {
    const auto caller = std::ranges::find_if_not(thread.stack.frames, is_in_libc);
    return thread.awaited == Awaited::time && caller != thread.stack.frames.end() && !caller->is_python &&
           has_function(thread.stack, {"sqlite3_"}) &&
           (caller->module.find("sqlite") != std::string::npos || caller->function == "unixSleep");
}

}  // namespace

std::vector<int32_t> interpret_tried_file_lock(int32_t pid, Descriptors& descriptors,
                                               read::SeenThread& thread) {
    if (is_asleep_in_sqlite(thread)) return interpret_busy_database(pid, descriptors, thread);
    const Frame* site = thread.stack.call_site();
    if (thread.activity != Activity::polling || thread.awaited != Awaited::time || thread.lacks_source ||
        site == nullptr)
        return {};
    const std::string call =
        loop_around(symbols::lines_of(site->file), site->line).value_or(Loop{}).locks_with;
    if (call.empty()) return {};
    const std::map<std::string, FileLock> locks = locked_files(pid, descriptors, call);
    if (locks.size() != 1) return {};
    const auto& [path, lock] = *locks.begin();
    thread.awaited = Awaited::file_lock;
    thread.system_call = "a loop of " + call;
    thread.retries.push_back(call);
    thread.object = path;
    thread.taken_by = lock.taken_by;
    return lock.keepers;
}

}  // namespace gputrace::monitor
