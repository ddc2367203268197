#include "analyzer/read/trace_folder.h"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <sys/utsname.h>

#include <algorithm>
#include <cstdlib>
#include <fstream>

#include "analyzer/read/image_file.h"
#include "analyzer/read/input_error.h"
#include "analyzer/read/json_file.h"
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
    std::erase_if(images, [](const fs::path& file) { return !is_image_name(file); });
    // Beside a file, its copy is older.
    images.erase(std::unique(images.begin(), images.end(),
                             [](const fs::path& file, const fs::path& next) {
                                 return next.stem() == file.filename();
                             }),
                 images.end());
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
    const auto json = load_json(path);
    if (!json) return std::nullopt;  // cut off by a kill or a full disk: the run's end is then unknown
    try {
        return Outcome{json->at("pid"), json->at("wait_status"), json->at("monotonic_ns"),
                       json->value("host", "")};
    } catch (const nlohmann::json::exception&) {
        return std::nullopt;
    }
}

void check_is_folder(const fs::path& trace) {
    std::error_code error;
    entries_of(trace, error);
    if (error == std::errc::not_a_directory && exists_quietly(trace)) {
        const bool is_part = is_image_name(trace);
        throw InputError(fmt::format("{} is not a trace: it is a file, and a trace is a folder{}",
                                     trace.string(),
                                     is_part ? " (give the folder that holds this file)" : ""));
    }
    if (error) throw InputError(fmt::format("cannot read {}: {}", trace.string(), error.message()));
}

}  // namespace

std::vector<DatedRun> runs_of(const fs::path& trace) {
    check_is_folder(trace);
    std::vector<DatedRun> runs = runs_in(trace);
    if (runs.empty() && is_run_folder(trace)) runs.push_back({start_of(trace), trace});
    if (runs.empty()) {
        throw InputError(fmt::format("{} is not a trace: it holds no {}* folder with recorded processes",
                                     trace.string(), format::kRunPrefix));
    }
    return runs;
}

std::string id_of(const fs::path& run) {
    const std::string name = (run.has_filename() ? run : run.parent_path()).filename();
    return name.starts_with(format::kRunPrefix) ? name.substr(sizeof format::kRunPrefix - 1) : name;
}

bool has_id(const fs::path& run, const std::string& id) {
    return id == id_of(run) || id == format::kRunPrefix + id_of(run);
}

RunFolder open_run(const fs::path& path) {
    RunFolder run;
    run.path = path;
    run.id = id_of(path);
    run.images = images_in(path);
    run.outcome = read_outcome(path);
    run.is_incomplete = exists_quietly(path / format::kIncompleteMarker);
    for (const fs::path& entry : entries_of(path)) {
        const std::string name = entry.filename();
        if (name.starts_with(format::kCopyMarker))
            run.unfinished_hosts.push_back(name.substr(sizeof format::kCopyMarker - 1));
    }
    return run;
}

RunFolder choose_run(const fs::path& trace, const std::string& id) {
    std::optional<fs::path> chosen;
    std::vector<std::string> others;
    for (const DatedRun& candidate : runs_of(trace)) {
        if (!chosen && (id.empty() || has_id(candidate.path, id))) {
            chosen = candidate.path;
        } else {
            others.push_back(id_of(candidate.path));
        }
    }
    if (!chosen)
        throw InputError(
            fmt::format("{} has no run {}; it has {}", trace.string(), id, fmt::join(others, ", ")));
    RunFolder run = open_run(*chosen);
    run.other_runs = std::move(others);
    return run;
}

std::vector<fs::path> other_files(const RunFolder& run, const std::string& host) {
    std::vector<fs::path> files = entries_of(run.path);
    std::erase_if(files, [&](const fs::path& file) {
        const std::string name = file.filename();
        const size_t dash = name.find('-');
        const bool is_marker = name.starts_with(format::kCopyMarker);
        const bool is_by_host = is_marker || name.starts_with("monitor-") || name.starts_with("snapshot-") ||
                                name.starts_with("verdict-");
        const std::string rest = name.substr(dash + 1);
        const bool is_own = rest == host || rest.starts_with(host + "-") || rest.starts_with(host + ".");
        const bool is_done_with = is_marker && std::ranges::count(run.unfinished_hosts, rest) == 0;
        std::error_code ignored;
        return !fs::is_regular_file(fs::symlink_status(file, ignored)) || is_image_name(file) ||
               name.ends_with(".tmp") || is_done_with || (!host.empty() && is_by_host && !is_own);
    });
    return files;
}

std::string this_host() {
    utsname system{};
    uname(&system);
    return system.nodename;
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
        {"pid", outcome.pid},
        {"wait_status", outcome.wait_status},
        {"monotonic_ns", outcome.monotonic_ns},
        {"host", this_host()}}.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
    std::error_code ignored;
    fs::permissions(path, fs::perms::owner_read | fs::perms::owner_write, ignored);
}

}  // namespace gputrace::read
