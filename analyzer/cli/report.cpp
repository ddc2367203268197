// `gputrace report`.
#include <cstring>
#include <filesystem>
#include <fstream>
#include <iostream>

#include "analyzer/cli/commands.h"
#include "analyzer/cli/open_trace.h"
#include "analyzer/cli/output_file.h"
#include "analyzer/diagnoses/diagnoses.h"
#include "analyzer/output/progress.h"
#include "analyzer/output/text.h"
#include "analyzer/page/page.h"
#include "analyzer/read/input_error.h"

namespace gputrace::cli {
namespace {

std::vector<Suppression> read_suppressions(std::vector<std::string> files) {
    const char* variable = std::getenv("GPUTRACE_SUPPRESSIONS");
    if (variable != nullptr && *variable != '\0') files.emplace_back(variable);
    std::vector<Suppression> all;
    for (const std::string& name : files) {
        std::ifstream file(name);
        if (file) std::ranges::move(parse_suppressions(file, name), std::back_inserter(all));
        if (!file.eof())
            throw InputError(fmt::format("cannot read suppressions from {}: {}", name, std::strerror(errno)));
    }
    return all;
}

}  // namespace

int report(std::ostream& stream, const Request& request) {
    std::vector<Suppression> suppressions = read_suppressions(request.suppression_files);
    std::optional<OutputFile> page_file;
    if (request.html) page_file.emplace(*request.html);

    const OpenTrace trace(request);
    const output::Progress progress("Looking for the cause");
    Findings findings = verdict(trace.run);
    const std::vector<Suppressed> suppressed = suppress(findings, suppressions);
    if (page_file) {
        const output::Progress drawing("Drawing the page");
        page_file->write([&](std::ostream& file) {
            page::write_page(file, trace.run, findings, suppressed, read_events(trace.recording));
        });
    }
    if (request.suggests_suppressions) {
        output::show_suppressions(stream, findings);
    } else {
        output::show_report(stream, request.style, trace.run, findings, suppressed);
    }
    // One file serves many jobs, so a line that matches nothing is no fault.
    for (const Suppression& suppression : suppressions) {
        if (!suppression.is_used && request.style.full)
            output::Text(std::cerr).line("gputrace: {} matched nothing", suppression.origin);
    }
    return is_alarming(findings) ? kAlarming : kHealthy;
}

}  // namespace gputrace::cli
