#include "analyzer/export/export.h"

#include "analyzer/cli/commands.h"
#include "analyzer/cli/open_trace.h"
#include "analyzer/cli/output_file.h"
#include "analyzer/diagnoses/diagnoses.h"
#include "analyzer/output/progress.h"
#include "analyzer/read/input_error.h"

namespace gputrace::cli {

int export_run(const Request& request, const std::string& format, const std::string& name) {
    OutputFile file(name);
    if (format == "sqlite" && !file.is_regular())
        throw InputError("cannot write " + name + ": a database must be a regular file");
    const OpenTrace trace(request);
    const output::Progress progress("Exporting");
    const Findings findings = verdict(trace.run);
    const std::vector<Event> events = read_events(trace.recording);
    if (format == "sqlite") {
        exports::write_sqlite(file.draft(), trace.run, findings, events);
        file.publish();
    } else {
        file.write(
            [&](std::ostream& stream) { exports::write_perfetto(stream, trace.run, findings, events); });
    }
    return kHealthy;
}

}  // namespace gputrace::cli
