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
    std::string host = {};  // empty in older traces
};

struct RunFolder {
    std::filesystem::path path;
    std::string id;
    std::vector<std::filesystem::path> images;
    std::optional<Outcome> outcome;
    bool is_incomplete = false;
    std::vector<std::string> other_runs;        // in the same trace, newest first
    std::vector<std::string> unfinished_hosts;  // whose live files have not had their last copy
};

struct DatedRun {
    uint64_t started_ns;
    std::filesystem::path path;
    auto operator<=>(const DatedRun&) const = default;
};

// Of a trace folder or a run folder, newest first. Throws InputError if there is none.
std::vector<DatedRun> runs_of(const std::filesystem::path& trace);

std::string id_of(const std::filesystem::path& run);
bool has_id(const std::filesystem::path& run, const std::string& id);

RunFolder open_run(const std::filesystem::path& run);

// Those that are not images. With a `host`, the files that are named after other hosts are left out.
std::vector<std::filesystem::path> other_files(const RunFolder& run, const std::string& host);

std::string this_host();

// The run with this id, or if that is empty the newest, of a trace folder or a run folder.
RunFolder choose_run(const std::filesystem::path& trace, const std::string& id);

// GPUTRACE_DIR if that is a trace, or else the newest trace in `directory`.
std::filesystem::path default_trace(const std::filesystem::path& directory);

void write_outcome(const std::filesystem::path& run_folder, const Outcome& outcome);

}  // namespace gputrace::read
