#include "analyzer/monitor/proc.h"

#include <dirent.h>
#include <fmt/format.h>
#include <pthread.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <cstring>
#include <ctime>
#include <sstream>

namespace gputrace::monitor {

using read::numbers_of;

std::string Task::path(const char* file) const { return fmt::format("/proc/{}/task/{}/{}", pid, tid, file); }

uint64_t monotonic_now() {
    timespec now{};
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * kSecond + now.tv_nsec;
}

// glibc tells the kernel of a list that is in every thread's descriptor, at the same place as in ours.
uint64_t handle_of(int32_t tid) {
    const auto list_of = [](int32_t thread) {
        uint64_t list = 0;
        size_t size = 0;
        return syscall(SYS_get_robust_list, thread, &list, &size) == 0 ? list : 0;
    };
    const uint64_t theirs = list_of(tid);
    const uint64_t ours = list_of(0);
    return theirs != 0 && ours != 0 ? theirs - (ours - pthread_self()) : 0;
}

std::string read_link(const std::string& path) {
    char target[4096];
    return {target, size_t(std::max<ssize_t>(0, readlink(path.c_str(), target, sizeof target)))};
}

std::vector<int32_t> numbers_in(const std::string& folder) {
    std::vector<int32_t> numbers;
    DIR* entries = opendir(folder.c_str());
    if (entries == nullptr) return numbers;
    while (const dirent* entry = readdir(entries)) {
        if (std::isdigit(uint8_t(entry->d_name[0])) != 0)
            numbers.push_back(int32_t(std::strtol(entry->d_name, nullptr, 10)));
    }
    closedir(entries);
    return numbers;
}

std::optional<uint64_t> number_after(const std::string& text, const char* label, int base) {
    for (size_t at = text.find(label); at != std::string::npos; at = text.find(label, at + 1)) {
        if (at == 0 || text[at - 1] == '\n')
            return std::strtoull(&text[at + std::strlen(label)], nullptr, base);
    }
    return std::nullopt;
}

std::optional<Status> status_of(Task task) { return read::parse_status(read_text(task.path("stat"))); }

bool is_being_killed(int32_t pid) {
    const uint64_t pending =
        number_after(read_text(fmt::format("/proc/{}/status", pid)), "ShdPnd:", 16).value_or(0);
    return (pending >> (SIGKILL - 1) & 1) != 0;
}

std::optional<Counters> counters_of(Task task) {
    const std::vector<uint64_t> fields = numbers_of(read_text(task.path("schedstat")).c_str());
    if (fields.size() == 3 && fields[2] != 0) return Counters{fields[0], fields[1], fields[2]};
    // A kernel without scheduler statistics. Each run is given a nanosecond, so that none goes unnoticed.
    const std::optional<Status> status = status_of(task);
    if (!status) return std::nullopt;
    const uint64_t runs =
        number_after(read_text(task.path("status")), "voluntary_ctxt_switches:").value_or(0);
    return Counters{status->cpu + runs, 0, runs};
}

SystemCall system_call_of(Task task) {
    const std::string text = read_text(task.path("syscall"));
    if (text.starts_with("running")) return {SystemCall::State::running};
    const std::vector<uint64_t> fields = numbers_of(text.c_str());
    if (fields.size() != 3 && fields.size() != 9) return {};
    SystemCall call{SystemCall::State::blocked, long(fields[0]), {}, fields.end()[-2], fields.back()};
    if (fields.size() == 9) std::copy_n(&fields[1], call.arguments.size(), call.arguments.begin());
    return call;
}

std::string oom_counter_of(int32_t pid) {
    std::istringstream lines(read_text(fmt::format("/proc/{}/cgroup", pid)));
    std::vector<std::string> candidates;
    for (std::string line; std::getline(lines, line);) {
        const std::string group = line.substr(line.find(':', line.find(':') + 1) + 1);
        // A container can see its own group at the root, under whatever name.
        for (const std::string& place : {group, std::string()}) {
            if (line.find(":memory:") != std::string::npos)
                candidates.push_back("/sys/fs/cgroup/memory" + place + "/memory.oom_control");
            if (line.starts_with("0::")) candidates.push_back("/sys/fs/cgroup" + place + "/memory.events");
        }
    }
    for (const std::string& path : candidates) {
        if (number_after(read_text(path), "oom_kill ")) return path;
    }
    return "/proc/vmstat";
}

}  // namespace gputrace::monitor
