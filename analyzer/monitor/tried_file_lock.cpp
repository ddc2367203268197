#include "analyzer/monitor/tried_file_lock.h"

#include <fmt/format.h>

#include <map>

#include "analyzer/monitor/loop_source.h"
#include "analyzer/monitor/proc.h"
#include "analyzer/symbols/source_code.h"

namespace gputrace::monitor {
namespace {

// Of the files that the process has open, those that another opening keeps locked against this call.
std::map<std::string, FileLock> locked_files(int32_t pid, Descriptors& descriptors, std::string_view call) {
    std::map<std::string, FileLock> locks;
    for (const int32_t descriptor : numbers_in(fmt::format("/proc/{}/fd", pid))) {
        const std::string path = target_of(pid, descriptor);
        if (!path.starts_with('/') || info_of(pid, descriptor).find("\nlock:") != std::string::npos) continue;
        FileLock lock = descriptors.lock_against(pid, path, descriptor);
        if (!lock.keepers.empty() && lock.is_by_flock == (call == "flock"))
            locks.emplace(path, std::move(lock));
    }
    return locks;
}

}  // namespace

std::vector<int32_t> interpret_tried_file_lock(int32_t pid, Descriptors& descriptors,
                                               read::SeenThread& thread) {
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
