// The commands. Each returns the exit status, or throws InputError.
#pragma once

#include <cstdint>
#include <optional>
#include <ostream>
#include <string>
#include <vector>

#include "analyzer/output/views.h"

namespace gputrace::cli {

inline constexpr int kHealthy = 0;
inline constexpr int kAlarming = 1;
inline constexpr int kUnusable = 2;

struct Request {
    std::vector<std::string> traces;
    std::string run;
    std::optional<int> rank;  // `diff` only: that rank or process, with its descendants
    std::optional<int> pid;
    output::Style style;
    bool looks_at_live_job = false;  // with a fresh snapshot, which takes a moment

    // `report` only.
    std::optional<std::string> html;
    std::vector<std::string> suppression_files;  // besides GPUTRACE_SUPPRESSIONS
    bool suggests_suppressions = false;
};

// An event must pass each filter that is set.
struct EventFilter {
    std::vector<int32_t> pids;
    std::vector<int32_t> tids;
    std::vector<std::string> calls;  // shell patterns
    std::vector<uint64_t> objects;
    std::optional<double> since;  // seconds
    std::optional<double> until;
    std::optional<size_t> last;
};

int report(std::ostream& stream, const Request& request);
int locks(std::ostream& stream, const Request& request);
int leaks(std::ostream& stream, const Request& request);
int stats(std::ostream& stream, const Request& request);
int events(std::ostream& stream, const Request& request, const EventFilter& filter);

int diff(std::ostream& stream, const Request& before, const Request& after);
int export_run(const Request& request, const std::string& format, const std::string& name);
int pack(const Request& request, const std::string& file);
int doctor(std::ostream& stream, const output::Style& style);
int shim_path(std::ostream& stream);
int monitor(const std::string& run_folder);

struct Job {
    std::vector<std::string> command;
    std::string folder;    // may be empty
    std::string profiler;  // likewise; its name or path, and then any options of its own
};

// Runs the job under the shim, and ends as it did.
int run(const Job& job);

}  // namespace gputrace::cli
