// Which limit stands behind a refusal, and which resources count against each limit.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "analyzer/model/run.h"

namespace gputrace {

using format::Limit;

// A limit that a process met: a call was refused, a write got SIGBUS, or the OOM killer struck.
struct Exhaustion {
    ProcessId process{};
    Time time{};
    std::optional<Limit> limit;  // none if no known one explains it
    format::Readings readings{};
    std::string folder;                    // of a full tmpfs
    std::vector<const Refusal*> refusals;  // the last burst, oldest first
    const Crash* bus_error = nullptr;
    enum class Kill { none, probable, certain } kill = Kill::none;
};

// For each process, the last of each limit. By time.
std::vector<Exhaustion> exhaustions_of(const Run& run);

// An error number says little: pthread_create gives EAGAIN for five different limits.
std::optional<Limit> limit_behind(const Refusal& refusal);

bool counts_against(Resource resource, Limit limit);

// Otherwise it is each process's own.
bool is_shared_by_processes(Limit limit);

bool is_in_bytes(Limit limit);

// "address space"
std::string what_runs_out(Limit limit);

// "RLIMIT_AS of 2 GiB"
std::string name_of_limit(Limit limit, const format::Readings& readings, const std::string& folder = "");

// The process's latest, or null.
const LimitReading* last_reading(const Run& run, ProcessId process);

// Of descriptors, nearly by itself.
bool fills_the_table(const Site& site, const Exhaustion& exhaustion);

}  // namespace gputrace
