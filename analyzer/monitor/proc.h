// What /proc says of a process or thread. It can be gone, or closed to us, at any moment.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "analyzer/read/process_status.h"

namespace gputrace::monitor {

using read::read_text;
using read::Status;
using read::status_of;

struct Task {
    int32_t pid = 0;
    int32_t tid = 0;

    std::string path(const char* file) const;
};

uint64_t monotonic_now();
inline constexpr uint64_t kSecond = 1'000'000'000;

// Empty if it cannot be read.
std::string read_link(const std::string& path);

// The entries of a folder that are numbers: pids, tids or descriptors.
std::vector<int32_t> numbers_in(const std::string& folder);

// The number after `label` in a file of labelled lines.
std::optional<uint64_t> number_after(const std::string& text, const char* label, int base = 10);

std::optional<Status> status_of(Task task);

// The thread's pthread_t, or 0.
uint64_t handle_of(int32_t tid);

// It has been sent SIGKILL, and may not have had a processor since.
bool is_being_killed(int32_t pid);

struct Counters {
    uint64_t runtime = 0;  // on a processor
    uint64_t queued = 0;   // waiting for one
    uint64_t runs = 0;
};
std::optional<Counters> counters_of(Task task);

struct SystemCall {
    enum class State { unreadable, running, blocked };
    State state = State::unreadable;
    long number = -1;  // negative for a thread that is blocked outside one
    std::array<uint64_t, 6> arguments{};
    uint64_t stack_pointer = 0;
    uint64_t program_counter = 0;

    bool is_blocked() const { return state == State::blocked; }
};
SystemCall system_call_of(Task task);

// How many processes of this one's memory cgroup the OOM killer has ended is in this file, as "oom_kill".
std::string oom_counter_of(int32_t pid);

}  // namespace gputrace::monitor
