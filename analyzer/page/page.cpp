#include "analyzer/page/page.h"

#include <sstream>

#include "analyzer/model/wording.h"
#include "analyzer/output/source.h"
#include "analyzer/output/text.h"
#include "analyzer/output/views.h"
#include "analyzer/page/sections.h"

// From assets.S.
extern "C" const char gputrace_page_style[];
extern "C" const char gputrace_page_script[];

namespace gputrace::page {
namespace {

constexpr size_t kMostFindings = 50;
constexpr size_t kMostParties = 12;
constexpr size_t kMostBlindSpots = 50;
constexpr size_t kLongestText = 2000;

Json json_of(const std::vector<Party>& parties, StackTable& stacks) {
    Json list = Json::array();
    for (const Party& party : parties) {
        if (list.size() == kMostParties) break;
        list.push_back({{"who", wording::capitalized(party.who)},
                        {"role", party.role},
                        {"others", party.ranks.empty() ? party.other_tids.size() : 0},
                        {"stack", stacks.add(party.stack)}});
    }
    return list;
}

Json json_of(const Findings& findings, StackTable& stacks) {
    Json list = Json::array();
    for (const Finding& finding : findings) {
        if (list.size() == kMostFindings) break;
        list.push_back(
            {{"kind", finding.kind},
             {"severity", output::name_of(finding.severity)},
             {"summary", finding.summary},
             {"advice", finding.advice},
             {"culprits", json_of(finding.culprits, stacks)},
             {"victims", json_of(finding.victims, stacks)},
             {"omitted", finding.victims.size() - std::min(finding.victims.size(), kMostParties)}});
    }
    return {{"list", list}, {"omitted", findings.size() - list.size()}};
}

// Last, since naming stacks can add to the blind spots.
Json json_of_job(const Run& run, const std::vector<Suppressed>& suppressed) {
    std::vector<std::string> gaps = output::blind_spots(run);
    if (gaps.size() > kMostBlindSpots) {
        gaps[kMostBlindSpots - 1] = fmt::format("and {} more", gaps.size() - kMostBlindSpots + 1);
        gaps.resize(kMostBlindSpots);
    }
    Json known = Json::array();
    for (const Suppressed& entry : suppressed) {
        if (known.size() < kMostFindings) known.push_back(entry.origin + ": " + entry.finding.summary);
    }
    return {{"command", run[run.root()].command},
            {"life", wording::capitalized(output::life_of(run))},
            {"run", run.id},
            {"folders", wording::listed(run.folders)},
            {"profiler", run.profiling.name},
            {"blind_spots", gaps},
            {"suppressed", known}};
}

// A browser obeys text-direction overrides as a terminal does.
void make_printable(Json& value) {
    if (value.is_string())
        value = output::printable(output::shortened(value.get<std::string>(), kLongestText));
    if (!value.is_structured()) return;
    for (Json& part : value) make_printable(part);
}

// No '<' is left to end the script element.
std::string as_script_data(Json data) {
    make_printable(data);
    std::string text;
    for (const char c : data.dump()) text += c == '<' ? std::string_view("\\u003c") : std::string_view(&c, 1);
    return text;
}

// For viewers that allow no scripts, as some CI servers' do not.
std::string as_plain_report(const Run& run, const Findings& findings,
                            const std::vector<Suppressed>& suppressed) {
    std::ostringstream report;
    output::show_report(report, {}, run, findings, suppressed);
    std::string text;
    for (const char c : output::shortened(report.str(), 100'000))
        text += c == '<' ? "&lt;" : c == '&' ? "&amp;" : std::string(1, c);
    return text;
}

}  // namespace

void write_page(std::ostream& stream, const Run& run, const Findings& findings,
                const std::vector<Suppressed>& suppressed, const std::vector<Event>& events) {
    StackTable stacks(run.profiling);
    const WaitGraph waits(run);
    const Cast cast(run, findings);
    const Subject subject{run, findings, waits, cast, stacks};
    // The most important first: see StackTable::add.
    Json data = {{"findings", json_of(findings, stacks)}};
    data["waits"] = wait_diagram(subject);
    data["ranks"] = rank_grid(subject);
    data["locks"] = lock_diagram(subject);
    data["charts"] = charts(subject);
    data["lanes"] = lanes(subject, output::History(run, events));
    data["job"] = json_of_job(run, suppressed);
    data.update(stacks.json());

    stream
        << "<!DOCTYPE html>\n<html lang=\"en\">\n<meta charset=\"utf-8\">\n"
        << "<meta http-equiv=\"Content-Security-Policy\" content=\"default-src 'none'; "
           "script-src 'unsafe-inline'; style-src 'unsafe-inline'; base-uri 'none'; form-action 'none'\">\n"
        << "<meta name=\"viewport\" content=\"width=device-width, initial-scale=1\">\n"
        << "<title>gputrace report</title>\n<style>\n"
        << gputrace_page_style << "</style>\n<body>\n"
        << "<pre id=\"plain\">" << as_plain_report(run, findings, suppressed) << "</pre>\n"
        << "<script type=\"application/json\" id=\"data\">" << as_script_data(std::move(data))
        << "</script>\n"
        << "<script>\n"
        << gputrace_page_script << "</script>\n</html>\n";
}

}  // namespace gputrace::page
