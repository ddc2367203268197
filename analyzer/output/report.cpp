#include <algorithm>
#include <sstream>

#include "analyzer/diagnoses/diagnoses.h"
#include "analyzer/model/wording.h"
#include "analyzer/output/json.h"
#include "analyzer/output/text.h"
#include "analyzer/output/views.h"

namespace gputrace::output {
namespace {

// Lines, with the footer. Fixed, so that a report reads the same wherever it is printed.
constexpr size_t kScreenful = 50;
constexpr size_t kFooter = 5;

// How much of a finding to show.
struct Depth {
    size_t frames;
    size_t victims;
};
constexpr Depth kDepths[] = {{6, 4}, {4, 3}, {3, 2}, {2, 1}};

void show_party(Text& text, const Party& party, const Depth& depth) {
    const std::string others = party.other_tids.empty() || !party.ranks.empty()
                                   ? ""
                                   : fmt::format(" (and {} more with this stack)", party.other_tids.size());
    text.paragraph({{Tone::strong, "  " + wording::capitalized(party.who)},
                    {Tone::plain, " " + party.role},
                    {Tone::faint, others}},
                   4);
    text.stack(party.stack, 6, depth.frames);
}

void show_summary(Text& text, const Finding& finding) {
    const Tone tone = finding.severity == Severity::error     ? Tone::error
                      : finding.severity == Severity::warning ? Tone::warning
                                                              : Tone::note;
    text.paragraph({{tone, name_of(finding.severity) + std::string(":")},
                    {tone == Tone::note ? Tone::plain : Tone::strong, " " + finding.summary}},
                   2);
}

void show_finding(Text& text, const Finding& finding, const Depth& depth) {
    show_summary(text, finding);
    if (!finding.culprits.empty()) text.blank();
    for (const Party& culprit : finding.culprits) show_party(text, culprit, depth);
    if (!finding.victims.empty()) {
        text.blank();
        text.line("  {}", finding.severity == Severity::error ? "Stuck or failed because of this:"
                                                              : "Also involved:");
    }
    const size_t shown = text.shown(finding.victims.size(), depth.victims);
    for (size_t i = 0; i < shown; ++i) show_party(text, finding.victims[i], depth);
    text.omitted(finding.victims.size() - shown, "stacks");
    text.blank();
    text.paragraph({{Tone::good, "  What to do:"}, {Tone::plain, " " + finding.advice}}, 4);
}

size_t height_of(const Finding& finding, const Depth& depth) {
    std::ostringstream trial;
    Text text(trial);
    show_finding(text, finding, depth);
    return size_t(std::ranges::count(trial.str(), '\n')) + 1;
}

// The first finding is always explained, and the next ones while there is room. The rest get a line each,
// as does a note beside an alarm.
void show_screenful(Text& text, const Findings& findings) {
    const bool is_healthy = !is_alarming(findings);
    const size_t shown = text.shown(findings.size(), 10);
    size_t room = kScreenful - kFooter - shown;
    bool is_brief = false;
    for (size_t i = 0; i < shown; ++i) {
        const Finding& finding = findings[i];
        const auto fits = [&](const Depth& depth) { return height_of(finding, depth) <= room; };
        const Depth* depth = std::find_if(std::begin(kDepths), std::end(kDepths) - 1, fits);
        if ((i != 0 || is_healthy) && !is_brief) text.blank();
        is_brief =
            is_brief || (i != 0 && !fits(*depth)) || (finding.severity == Severity::note && !is_healthy);
        if (is_brief) {
            show_summary(text, finding);
        } else {
            show_finding(text, finding, *depth);
            room -= std::min(room, height_of(finding, *depth));
        }
    }
    text.omitted(findings.size() - shown, "findings");
}

void show_suppressed(Text& text, const std::vector<Suppressed>& suppressed) {
    if (!suppressed.empty()) text.blank();
    const size_t shown = text.shown(suppressed.size(), 3);
    for (size_t i = 0; i < shown; ++i) {
        const Finding& finding = suppressed[i].finding;
        text.styled({{Tone::faint, fmt::format("Suppressed by {}: {} ({})", suppressed[i].origin,
                                               finding.kind, name_of(finding.severity))}});
    }
    text.omitted(suppressed.size() - shown, "suppressed");
}

Json body_of(const Findings& findings, const std::vector<Suppressed>& suppressed) {
    Json body = {{"findings", Json::array()}, {"suppressed", Json::array()}};
    for (const Finding& finding : findings) body["findings"].push_back(json_of(finding));
    for (const Suppressed& entry : suppressed)
        body["suppressed"].emplace_back(json_of(entry.finding))["suppressed_by"] = entry.origin;
    return body;
}

}  // namespace

const char* name_of(Severity severity) {
    return severity == Severity::error ? "error" : severity == Severity::warning ? "warning" : "note";
}

void show_report(std::ostream& stream, const Style& style, const Run& run, const Findings& findings,
                 const std::vector<Suppressed>& suppressed) {
    if (style.json) return write_document(stream, run, body_of(findings, suppressed));
    Text text(stream, style.full);
    const bool is_healthy = !is_alarming(findings);
    if (is_healthy) text.styled({{Tone::good, "No errors or warnings."}});
    if (style.full) {
        for (const Finding& finding : findings) {
            if (&finding != findings.data() || is_healthy) text.blank();
            show_finding(text, finding, kDepths[0]);
        }
    } else {
        show_screenful(text, findings);
    }
    show_suppressed(text, suppressed);
    text.footer(run);
}

void show_suppressions(std::ostream& stream, const Findings& findings) {
    Text text(stream);
    for (const Finding& finding : findings) {
        if (finding.severity == Severity::note) continue;
        text.line("# {}", finding.summary);
        text.line("{}", suppression_for(finding));
    }
}

}  // namespace gputrace::output
