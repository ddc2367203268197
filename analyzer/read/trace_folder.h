// Finding traces and their runs.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

namespace gputrace::read {

// How the root process ended, as `gputrace run` saw it.
struct Outcome {
    int32_t pid = 0;
    int wait_status = 0;
    uint64_t monotonic_ns = 0;
};

struct RunFolder {
    std::filesystem::path path;
    std::string id;
    std::vector<std::filesystem::path> images;
    std::optional<Outcome> outcome;
    bool is_incomplete = false;
    std::vector<std::string> other_runs;  // in the same trace, newest first
};

// The run with this id, or if that is empty the newest, of a trace folder or a run folder.
RunFolder choose_run(const std::filesystem::path& trace, const std::string& id);

// GPUTRACE_DIR if that is a trace, or else the newest trace in `directory`.
std::filesystem::path default_trace(const std::filesystem::path& directory);

void write_outcome(const std::filesystem::path& run_folder, const Outcome& outcome);

}  // namespace gputrace::read
