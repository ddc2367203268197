#include <algorithm>

#include "analyzer/diagnoses/diagnoses.h"
#include "analyzer/model/wording.h"
#include "analyzer/output/json.h"
#include "analyzer/output/text.h"
#include "analyzer/output/views.h"

namespace gputrace::output {
namespace {

const char* name_of(Severity severity) {
    return severity == Severity::error ? "error" : severity == Severity::warning ? "warning" : "note";
}

Json json_of(const std::vector<Party>& parties) {
    Json list = Json::array();
    for (const Party& party : parties) {
        Json& entry = list.emplace_back(Json{{"role", party.role}, {"pid", party.pid}, {"tid", party.tid}});
        if (!party.other_tids.empty()) entry["other_tids"] = party.other_tids;
        if (party.bytes) entry["bytes"] = *party.bytes;
        if (party.count) entry["count"] = *party.count;
        entry["stack"] = output::json_of(party.stack);
    }
    return list;
}

Json json_of(const Finding& finding) {
    return {{"kind", finding.kind},
            {"severity", name_of(finding.severity)},
            {"summary", finding.summary},
            {"advice", finding.advice},
            {"culprits", json_of(finding.culprits)},
            {"victims", json_of(finding.victims)}};
}

void show_party(Text& text, const Party& party) {
    const std::string others = party.other_tids.empty()
                                   ? ""
                                   : fmt::format(" (and {} more with this stack)", party.other_tids.size());
    text.line("  {} {}{}", wording::capitalized(party.who), party.role, others);
    text.stack(party.stack, 6);
}

void show_finding(Text& text, const Finding& finding) {
    text.line("{}: {}", name_of(finding.severity), finding.summary);
    if (!finding.culprits.empty()) text.blank();
    for (const Party& culprit : finding.culprits) show_party(text, culprit);
    if (!finding.victims.empty()) {
        text.blank();
        text.line("  {}", finding.severity == Severity::error ? "Stuck or failed because of this:"
                                                              : "Also involved:");
    }
    const size_t shown = text.shown(finding.victims.size(), 4);
    for (size_t i = 0; i < shown; ++i) show_party(text, finding.victims[i]);
    text.omitted(finding.victims.size() - shown, "stacks");
    text.blank();
    text.line("  What to do: {}", finding.advice);
}

}  // namespace

void show_report(std::ostream& stream, const Style& style, const Run& run, const Findings& findings) {
    if (style.json) {
        Json list = Json::array();
        for (const Finding& finding : findings) list.push_back(json_of(finding));
        return write_document(stream, run, {{"findings", list}});
    }
    Text text(stream, style.full);
    const bool is_healthy = !is_alarming(findings);
    if (is_healthy) text.line("No errors or warnings.");
    const size_t shown = text.shown(findings.size(), 10);
    for (size_t i = 0; i < shown; ++i) {
        if (i != 0 || is_healthy) text.blank();
        // Beside an alarm, a note gets one line.
        if (findings[i].severity == Severity::note && !is_healthy && !style.full) {
            text.line("note: {}", findings[i].summary);
        } else {
            show_finding(text, findings[i]);
        }
    }
    text.omitted(findings.size() - shown, "findings");
    text.footer(run);
}

}  // namespace gputrace::output
