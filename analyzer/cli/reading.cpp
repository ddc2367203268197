// The commands that read a trace.
#include <fnmatch.h>

#include <algorithm>
#include <iostream>

#include "analyzer/cli/commands.h"
#include "analyzer/diagnoses/diagnoses.h"
#include "analyzer/model/build_run.h"
#include "analyzer/output/text.h"

namespace gputrace::cli {
namespace {

std::vector<read::RunFolder> chosen_runs(const Request& request) {
    if (request.traces.empty()) return {read::choose_run(read::default_trace("."), request.run)};
    std::vector<read::RunFolder> folders;
    for (const std::string& trace : request.traces) {
        read::RunFolder folder = read::choose_run(trace, request.run);
        const auto is_same = [&](const read::RunFolder& other) {
            return std::filesystem::equivalent(other.path, folder.path);
        };
        if (std::ranges::none_of(folders, is_same)) folders.push_back(std::move(folder));
    }
    return folders;
}

struct OpenTrace {
    explicit OpenTrace(const Request& request) : recording(chosen_runs(request)), run(build_run(recording)) {
        if (request.run.empty() && !run.other_runs.empty()) {
            output::Text(std::cerr).line("gputrace: reading the newest of {} runs, {}; --run chooses another",
                                         run.other_runs.size() + 1, run.id);
        }
    }

    read::Recording recording;
    Run run;
};

template <class T>
bool allows(const std::vector<T>& wanted, T value) {
    return wanted.empty() || std::ranges::count(wanted, value) != 0;
}

bool passes(const EventFilter& filter, const Run& run, const Event& event) {
    const double seconds = std::chrono::duration<double>(event.time).count();
    const auto matches = [&](const std::string& pattern) {
        return fnmatch(pattern.c_str(), event.call.c_str(), 0) == 0;
    };
    return allows(filter.pids, run[event.stack.process].pid) && allows(filter.tids, event.tid) &&
           allows(filter.objects, event.object) &&
           (filter.calls.empty() || std::ranges::any_of(filter.calls, matches)) &&
           seconds >= filter.since.value_or(seconds) && seconds <= filter.until.value_or(seconds);
}

}  // namespace

int report(std::ostream& stream, const Request& request) {
    const OpenTrace trace(request);
    const Findings findings = verdict(trace.run);
    output::show_report(stream, request.style, trace.run, findings);
    return is_alarming(findings) ? kAlarming : kHealthy;
}

int locks(std::ostream& stream, const Request& request) {
    output::show_locks(stream, request.style, OpenTrace(request).run);
    return kHealthy;
}

int leaks(std::ostream& stream, const Request& request) {
    output::show_leaks(stream, request.style, OpenTrace(request).run);
    return kHealthy;
}

int stats(std::ostream& stream, const Request& request) {
    output::show_stats(stream, request.style, OpenTrace(request).run);
    return kHealthy;
}

int events(std::ostream& stream, const Request& request, const EventFilter& filter) {
    const OpenTrace trace(request);
    std::vector<Event> chosen = read_events(trace.recording);
    std::erase_if(chosen, [&](const Event& event) { return !passes(filter, trace.run, event); });
    if (filter.last && *filter.last < chosen.size())
        chosen.erase(chosen.begin(), chosen.end() - ptrdiff_t(*filter.last));
    output::show_events(stream, request.style, trace.run, chosen);
    return kHealthy;
}

}  // namespace gputrace::cli
