#include "analyzer/cli/commands.h"
#include "analyzer/cli/open_trace.h"

namespace gputrace::cli {

int stats(std::ostream& stream, const Request& request) {
    output::show_stats(stream, request.style, OpenTrace(request).run);
    return kHealthy;
}

}  // namespace gputrace::cli
