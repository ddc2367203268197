#include "analyzer/cli/open_trace.h"

#include <algorithm>
#include <iostream>

#include "analyzer/model/build_run.h"
#include "analyzer/monitor/monitor.h"
#include "analyzer/output/text.h"

namespace gputrace::cli {
namespace {

std::vector<read::RunFolder> chosen_runs(const Request& request) {
    std::vector<read::RunFolder> folders;
    if (request.traces.empty()) folders.push_back(read::choose_run(read::default_trace("."), request.run));
    for (const std::string& trace : request.traces) {
        read::RunFolder folder = read::choose_run(trace, request.run);
        const auto is_same = [&](const read::RunFolder& other) {
            return std::filesystem::equivalent(other.path, folder.path);
        };
        if (std::ranges::none_of(folders, is_same)) folders.push_back(std::move(folder));
    }
    for (const read::RunFolder& folder : folders) {
        if (request.looks_at_live_job) monitor::ask_for_snapshot(folder.path);
    }
    return folders;
}

}  // namespace

OpenTrace::OpenTrace(const Request& request) : recording(chosen_runs(request)), run(build_run(recording)) {
    if (request.run.empty() && !run.other_runs.empty()) {
        output::Text(std::cerr).line("gputrace: reading the newest of {} runs, {}; --run chooses another",
                                     run.other_runs.size() + 1, run.id);
    }
}

}  // namespace gputrace::cli
