#include "analyzer/cli/commands.h"
#include "analyzer/cli/open_trace.h"
#include "analyzer/output/profile_stats.h"
#include "analyzer/read/input_error.h"

namespace gputrace::cli {

int stats(std::ostream& stream, const Request& request) {
    for (const std::string& input : request.traces) {
        const std::optional<profiles::Profile> profile =
            profiles::open_profile(input, profiles::Depth::totals);
        if (!profile) continue;
        if (request.traces.size() > 1)
            throw InputError(
                input +
                " is a profiler's file, which cannot be merged with others; `gputrace diff` compares two");
        if (!request.run.empty())
            throw InputError(input + " is a profiler's file, which has no runs to choose from");
        output::show_profile_stats(stream, request.style, *profile);
        return kHealthy;
    }
    output::show_stats(stream, request.style, OpenTrace(request).run);
    return kHealthy;
}

}  // namespace gputrace::cli
