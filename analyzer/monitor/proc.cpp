#include "analyzer/monitor/proc.h"

#include <dirent.h>
#include <fcntl.h>
#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <cstring>
#include <ctime>
#include <sstream>

#include "analyzer/read/image_file.h"

namespace gputrace::monitor {
namespace {

// In any base that C knows. A word that is no number counts as 0.
std::vector<uint64_t> numbers_of(const char* text) {
    std::vector<uint64_t> numbers;
    for (; *text != '\0' && *text != '\n'; text += std::strspn(text, " ")) {
        numbers.push_back(std::strtoull(text, nullptr, 0));
        text += std::strcspn(text, " \n");
    }
    return numbers;
}

std::optional<Status> parse_status(const std::string& text) {
    const size_t end_of_name = text.rfind(") ");
    if (end_of_name == std::string::npos) return std::nullopt;
    std::vector<uint64_t> fields = numbers_of(&text[end_of_name + 2]);
    fields.resize(50);
    const auto field = [&](size_t number) { return fields[number - 3]; };
    return Status{text[end_of_name + 2],
                  int32_t(field(4)),
                  (field(14) + field(15)) * (kSecond / sysconf(_SC_CLK_TCK)),
                  field(20),
                  field(22),
                  field(24) * sysconf(_SC_PAGESIZE),
                  int(field(52)),
                  read::is_dying(field(9), int(field(52)))};
}

}  // namespace

std::string Task::path(const char* file) const { return fmt::format("/proc/{}/task/{}/{}", pid, tid, file); }

uint64_t monotonic_now() {
    timespec now{};
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * kSecond + now.tv_nsec;
}

std::string read_text(const std::string& path) {
    std::string text;
    const int file = open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (file < 0) return text;
    char buffer[4096];
    for (ssize_t count = 0; (count = ::read(file, buffer, sizeof buffer)) > 0;) text.append(buffer, count);
    close(file);
    return text;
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

std::optional<Status> status_of(int32_t pid) {
    return parse_status(read_text(fmt::format("/proc/{}/stat", pid)));
}
std::optional<Status> status_of(Task task) { return parse_status(read_text(task.path("stat"))); }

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
