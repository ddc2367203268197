// The commands that show one view of a trace.
#include <fnmatch.h>

#include <algorithm>
#include <cmath>

#include "analyzer/cli/commands.h"
#include "analyzer/cli/open_trace.h"
#include "analyzer/output/progress.h"
#include "analyzer/read/input_error.h"

namespace gputrace::cli {
namespace {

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

int locks(std::ostream& stream, const Request& request) {
    const OpenTrace trace(request);
    const output::Progress progress("Naming locks and stacks");
    output::show_locks(stream, request.style, trace.run);
    return kHealthy;
}

int leaks(std::ostream& stream, const Request& request) {
    const OpenTrace trace(request);
    const output::Progress progress("Naming call sites");
    output::show_leaks(stream, request.style, trace.run);
    return kHealthy;
}

int events(std::ostream& stream, const Request& request, const EventFilter& filter) {
    if (std::isnan(filter.since.value_or(0)) || std::isnan(filter.until.value_or(0)))
        throw InputError("--since and --until take a number of seconds");
    const OpenTrace trace(request);
    const output::Progress progress("Reading events");
    std::vector<Event> chosen = read_events(trace.recording);
    std::erase_if(chosen, [&](const Event& event) { return !passes(filter, trace.run, event); });
    if (filter.last && *filter.last < chosen.size())
        chosen.erase(chosen.begin(), chosen.end() - ptrdiff_t(*filter.last));
    output::show_events(stream, request.style, trace.run, chosen);
    return kHealthy;
}

}  // namespace gputrace::cli
