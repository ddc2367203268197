#include "analyzer/read/process_status.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <cstring>

namespace gputrace::read {
namespace {

bool is_dying(uint64_t flags, int wait_status) {
    constexpr uint64_t kExiting = 4;  // PF_EXITING
    // A stopped process has its signal there too, and its main thread may have left.
    const bool is_stop = wait_status >= SIGSTOP && wait_status <= SIGTTOU;
    return (flags & kExiting) != 0 && WIFSIGNALED(wait_status) && !is_stop;
}

}  // namespace

std::string read_text(const std::string& path) {
    std::string text;
    const int file = open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (file < 0) return text;
    char buffer[4096];
    for (ssize_t count = 0; (count = ::read(file, buffer, sizeof buffer)) > 0;) text.append(buffer, count);
    close(file);
    return text;
}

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
                  (field(14) + field(15)) * (1'000'000'000 / sysconf(_SC_CLK_TCK)),
                  field(20),
                  field(22),
                  field(24) * sysconf(_SC_PAGESIZE),
                  int(field(52)),
                  is_dying(field(9), int(field(52)))};
}

std::optional<Status> status_of(int32_t pid) {
    return parse_status(read_text(fmt::format("/proc/{}/stat", pid)));
}

}  // namespace gputrace::read
