#include "analyzer/cli/open_trace.h"

#include <algorithm>
#include <iostream>
#include <set>

#include "analyzer/model/build_run.h"
#include "analyzer/monitor/claim.h"
#include "analyzer/monitor/mirror.h"
#include "analyzer/output/progress.h"
#include "analyzer/output/text.h"
#include "analyzer/read/input_error.h"
#include "analyzer/read/jobs.h"

namespace gputrace::cli {
namespace {

namespace fs = std::filesystem;

std::vector<fs::path> trace_folders(const Request& request, read::Unpacked& unpacked) {
    if (request.traces.empty()) return {read::default_trace(".")};
    output::Progress progress("Unpacking", request.traces.size());
    std::vector<fs::path> traces;
    std::set<fs::path> packs;
    for (const std::string& trace : request.traces) {
        if (!read::is_packed(trace)) {
            traces.emplace_back(trace);
        } else if (packs.insert(fs::canonical(trace)).second) {
            std::ranges::copy(unpacked.add(trace), std::back_inserter(traces));
        }
        progress.advance();
    }
    return traces;
}

void bring_up_to_date(const Request& request, read::RunFolder& folder) {
    const fs::path live =
        folder.unfinished_hosts.empty() ? folder.path : monitor::live_folder_of(folder.path);
    const bool has_waited = request.looks_at_live_job && monitor::ask_for_snapshot(live);
    const bool is_mirrored = live != folder.path;
    if (is_mirrored) monitor::Mirror(live).copy_now();
    if (!has_waited && !is_mirrored) return;
    // Processes can have started meanwhile.
    read::RunFolder fresh = read::open_run(folder.path);
    fresh.other_runs = std::move(folder.other_runs);
    if (is_mirrored) std::erase(fresh.unfinished_hosts, read::this_host());
    folder = std::move(fresh);
}

read::Recording load(std::vector<read::RunFolder> folders, const read::Unpacked& unpacked) {
    size_t count = 0;
    for (const read::RunFolder& folder : folders) count += folder.images.size();
    output::Progress progress("Reading trace files", count);
    try {
        return read::Recording(std::move(folders), [&] { progress.advance(); });
    } catch (const InputError& error) {
        throw InputError(unpacked.as_given(error.what()));
    }
}

Run analyze(const read::Recording& recording) {
    const output::Progress progress("Putting the processes together");
    return build_run(recording);
}

}  // namespace

std::vector<read::RunFolder> chosen_folders(const Request& request, read::Unpacked& unpacked) {
    const std::vector<fs::path> traces = trace_folders(request, unpacked);
    const output::Progress progress("Finding the job's files");
    std::vector<read::RunFolder> folders;
    try {
        folders = read::choose_job(traces, request.run);
    } catch (const InputError& error) {
        throw InputError(unpacked.as_given(error.what()));
    }
    for (read::RunFolder& folder : folders) bring_up_to_date(request, folder);
    return folders;
}

OpenTrace::OpenTrace(const Request& request)
    : recording(load(chosen_folders(request, unpacked), unpacked)), run(analyze(recording)) {
    // All that is needed is in memory, and a closed pipe would end the program before any destructor.
    unpacked.remove();
    for (std::string& folder : run.folders) folder = unpacked.as_given(folder);
    run.folders.erase(std::unique(run.folders.begin(), run.folders.end()), run.folders.end());
    for (std::string& sentence : run.damage) sentence = unpacked.as_given(sentence);
    if (request.run.empty() && !run.other_runs.empty()) {
        output::Text(std::cerr).line("gputrace: reading the newest of {} runs, {}; --run chooses another",
                                     run.other_runs.size() + 1, run.id);
    }
}

}  // namespace gputrace::cli
