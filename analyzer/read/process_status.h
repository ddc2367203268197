// /proc/PID/stat, for the reader of a live trace and for the monitor.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace gputrace::read {

// Empty if it cannot be read.
std::string read_text(const std::string& path);

// Of the first line, in any base that C knows. A word that is no number counts as 0.
std::vector<uint64_t> numbers_of(const char* text);

struct Status {
    char state = 0;
    int32_t parent = 0;
    uint64_t cpu = 0;  // nanoseconds
    uint64_t threads = 0;
    uint64_t start = 0;
    uint64_t resident = 0;
    int wait_status = 0;
    // A signal has killed it, and the kernel is taking it apart. That takes seconds with much memory or a
    // GPU.
    bool is_dying = false;

    // A process whose main thread has left is a zombie with other threads. One that is being reaped has none.
    bool has_ended() const { return (state == 'Z' || state == 'X') && threads <= 1; }
};
std::optional<Status> parse_status(const std::string& text);
std::optional<Status> status_of(int32_t pid);

}  // namespace gputrace::read
