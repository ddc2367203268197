#include "analyzer/read/trace_folder.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cstdlib>
#include <fstream>
#include <nlohmann/json.hpp>

#include "analyzer/read/image_file.h"
#include "analyzer/read/input_error.h"
#include "shim/format/file.h"

namespace gputrace::read {
namespace {

namespace fs = std::filesystem;

std::vector<fs::path> entries_of(const fs::path& folder, std::error_code& error) {
    std::vector<fs::path> entries;
    for (fs::directory_iterator entry(folder, error); !error && entry != fs::directory_iterator();
         entry.increment(error)) {
        entries.push_back(entry->path());
    }
    std::ranges::sort(entries);
    return entries;
}

std::vector<fs::path> entries_of(const fs::path& folder) {
    std::error_code ignored;
    return entries_of(folder, ignored);
}

std::vector<fs::path> images_in(const fs::path& folder) {
    std::vector<fs::path> images = entries_of(folder);
    std::erase_if(images, [](const fs::path& file) { return file.extension() != format::kImageSuffix; });
    return images;
}

bool exists_quietly(const fs::path& path) {
    std::error_code ignored;
    return fs::exists(path, ignored);
}

bool is_run_folder(const fs::path& folder) {
    return exists_quietly(folder / format::kWholeMarker) ||
           exists_quietly(folder / format::kIncompleteMarker) || !images_in(folder).empty();
}

std::string id_of(const fs::path& run) {
    const std::string name = (run.has_filename() ? run : run.parent_path()).filename();
    return name.starts_with(format::kRunPrefix) ? name.substr(sizeof format::kRunPrefix - 1) : name;
}

struct DatedRun {
    uint64_t started_ns;
    fs::path path;
    auto operator<=>(const DatedRun&) const = default;
};

// By the files' contents, since copying a trace changes their dates. A run that recorded nothing has
// only its folder's date, and must still not be passed over for an older one.
uint64_t start_of(const fs::path& run) {
    std::optional<uint64_t> earliest;
    for (const fs::path& image : images_in(run)) {
        if (const auto started = ImageFile::start_time(image))
            earliest = std::min(earliest.value_or(*started), *started);
    }
    if (earliest) return *earliest;
    std::error_code ignored;
    const auto changed = std::chrono::file_clock::to_sys(fs::last_write_time(run, ignored));
    return std::chrono::duration_cast<std::chrono::nanoseconds>(changed.time_since_epoch()).count();
}

// Newest first.
std::vector<DatedRun> runs_in(const fs::path& trace) {
    std::vector<DatedRun> runs;
    for (const fs::path& entry : entries_of(trace)) {
        if (entry.filename().string().starts_with(format::kRunPrefix) && is_run_folder(entry)) {
            runs.push_back({start_of(entry), entry});
        }
    }
    std::ranges::sort(runs, std::greater());
    return runs;
}

std::optional<Outcome> read_outcome(const fs::path& run) {
    std::error_code error;
    const fs::path path = run / format::kOutcomeFile;
    if (!fs::is_regular_file(path, error) || fs::file_size(path, error) > 4096) return std::nullopt;
    try {
        const auto json = nlohmann::json::parse(std::ifstream(path));
        return Outcome{json.at("pid"), json.at("wait_status"), json.at("monotonic_ns")};
    } catch (const nlohmann::json::exception&) {
        return std::nullopt;  // cut off by a kill or a full disk: the run's end is then unknown
    }
}

void check_is_folder(const fs::path& trace) {
    std::error_code error;
    entries_of(trace, error);
    if (error == std::errc::not_a_directory && exists_quietly(trace)) {
        const bool is_part = trace.extension() == format::kImageSuffix;
        throw InputError(fmt::format("{} is not a trace: it is a file, and a trace is a folder{}",
                                     trace.string(),
                                     is_part ? " (give the folder that holds this file)" : ""));
    }
    if (error) throw InputError(fmt::format("cannot read {}: {}", trace.string(), error.message()));
}

}  // namespace

RunFolder choose_run(const fs::path& trace, const std::string& id) {
    check_is_folder(trace);
    std::vector<DatedRun> runs = runs_in(trace);
    if (runs.empty() && is_run_folder(trace)) runs.push_back({0, trace});
    if (runs.empty()) {
        throw InputError(fmt::format("{} is not a trace: it holds no {}* folder with recorded processes",
                                     trace.string(), format::kRunPrefix));
    }
    RunFolder run;
    for (const DatedRun& candidate : runs) {
        const std::string candidate_id = id_of(candidate.path);
        const bool is_wanted = id.empty() || id == candidate_id || id == format::kRunPrefix + candidate_id;
        if (is_wanted && run.path.empty()) {
            run.path = candidate.path;
        } else {
            run.other_runs.push_back(candidate_id);
        }
    }
    if (run.path.empty()) {
        throw InputError(
            fmt::format("{} has no run {}; it has {}", trace.string(), id, fmt::join(run.other_runs, ", ")));
    }
    run.id = id_of(run.path);
    run.images = images_in(run.path);
    run.outcome = read_outcome(run.path);
    run.is_incomplete = exists_quietly(run.path / format::kIncompleteMarker);
    return run;
}

fs::path default_trace(const fs::path& directory) {
    const char* chosen = std::getenv("GPUTRACE_DIR");
    if (chosen != nullptr && *chosen != '\0' && !runs_in(chosen).empty()) return chosen;
    std::vector<fs::path> folders = entries_of(directory);
    folders.push_back(directory);
    std::optional<DatedRun> newest;
    for (const fs::path& folder : folders) {
        const std::vector<DatedRun> runs = runs_in(folder);
        if (!runs.empty() && (!newest || runs[0] > *newest)) newest = runs[0];
    }
    if (newest) return newest->path.parent_path().lexically_normal();
    if (is_run_folder(directory)) return directory;
    throw InputError(
        "no trace found in this directory; give its path, or record one with `gputrace run -- COMMAND`");
}

void write_outcome(const fs::path& run_folder, const Outcome& outcome) {
    const fs::path path = run_folder / format::kOutcomeFile;
    std::ofstream(path) << nlohmann::json{
        {"pid", outcome.pid}, {"wait_status", outcome.wait_status}, {"monotonic_ns", outcome.monotonic_ns}};
    std::error_code ignored;
    fs::permissions(path, fs::perms::owner_read | fs::perms::owner_write, ignored);
}

}  // namespace gputrace::read
