// The part of the model that is about crashes and limits.
#pragma once

#include <csignal>
#include <optional>
#include <string>
#include <vector>

#include "analyzer/model/resources.h"

namespace gputrace {

struct Run;

// The fields of these four are those of their records in shim/format/faults.h.
struct Unmapping {
    Time time{};
    uint64_t bytes = 0;
    StackRef stack;
    StackRef origin;
    int32_t tid = 0;
    std::string call;
    std::string name;
};

struct Crash {
    Time time{};
    int signal = 0;
    int code = 0;
    uint64_t address = 0;
    int32_t tid = 0;
    int32_t sender = 0;
    StackRef stack;
    uint32_t flags = 0;
    int32_t exiting_tid = 0;
    StackRef exit_stack;
    uint64_t mapping_begin = 0;
    format::Gauge file_system{};
    std::string permissions;
    std::string path;
    std::string call;
    std::string exception;
    std::string message;
    std::vector<std::string> last_calls = {};  // of its thread, oldest first
    uint64_t last_object = 0;                  // of the last of those
    StackRef main_wait = {};                   // where the main thread waited meanwhile, if it is another
    std::optional<Unmapping> unmapping = {};
    StackRef outer_stack = {};
    StackRef throw_stack = {};
    int32_t throwing_tid = 0;

    bool is_near_null() const {
        return signal == SIGSEGV && code > 0 && code != SI_KERNEL && address < (64 << 10);
    }
    bool has(format::CrashFlag flag) const { return (flags & flag) != 0; }
};

struct Refusal {
    Time time{};
    format::Request request = format::Request::memory;
    std::string call;
    int error = 0;
    uint64_t count = 1;
    uint64_t bytes = 0;
    uint64_t thread_stack = 0;
    int32_t tid = 0;
    StackRef stack;
    std::string path;
    format::Readings readings{};
};

struct LimitReading {
    ProcessId process{};
    Time time{};
    uint64_t pending = 0;
    format::Readings readings{};
};

// As a ShmFilesRecord.
struct ShmFiles {
    ProcessId process{};
    uint64_t older_bytes = 0;
    uint64_t largest_bytes = 0;
    std::string largest;
};

// Each by time.
struct Faults {
    std::vector<Crash> crashes;      // that ended a process
    std::vector<Crash> held_aborts;  // whose handlers were seen to wait, and were not seen to return
    std::vector<Refusal> refusals;
    std::vector<LimitReading> readings;
    std::vector<ShmFiles> shm_files;
};

// Once processes, threads and endings are known.
void add_faults(const read::Recording& recording, Run& run);

}  // namespace gputrace
