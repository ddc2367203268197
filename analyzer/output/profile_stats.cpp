#include "analyzer/output/profile_stats.h"

#include <algorithm>

#include "analyzer/model/wording.h"
#include "analyzer/output/json.h"
#include "analyzer/output/text.h"

namespace gputrace::output {
namespace {

using profiles::Coverage;
using profiles::Profile;

void show_json(std::ostream& stream, const Profile& profile) {
    Json calls = Json::object();
    for (const auto& [name, totals] : profile.calls) {
        calls[name] = {{"count", totals.count},
                       {"errors", Profile::knows_errors_of(name) ? Json(totals.errors) : Json()},
                       {"time_ns", totals.elapsed.count()},
                       {"partial", profile.coverage_of(name) != Coverage::all}};
    }
    const Json about = {{"path", profile.path},
                        {"tool", profile.tool},
                        {"version", profile.version},
                        {"command", profile.command}};
    write_document(stream, {{"calls", calls}, {"profile", about}, {"blind_spots", profile.blind_spots()}});
}

}  // namespace

void show_profile_stats(std::ostream& stream, const Style& style, const Profile& profile) {
    if (style.json) return show_json(stream, profile);
    std::vector<std::pair<std::string, CallTotals>> calls(profile.calls.begin(), profile.calls.end());
    std::ranges::stable_sort(calls, std::greater(), [](const auto& call) { return call.second.count; });
    std::vector<std::vector<std::string>> rows = {{"function", "calls", "errors", "time", ""}};
    for (const auto& [name, totals] : calls) {
        rows.push_back({name, std::to_string(totals.count),
                        Profile::knows_errors_of(name) ? std::to_string(totals.errors) : "-",
                        wording::duration(totals.elapsed),
                        profile.coverage_of(name) == Coverage::all ? "" : "at least"});
    }
    Text text(stream, style.full);
    if (calls.empty()) text.line("No calls were recorded.");
    if (!calls.empty()) text.table("<>>><", rows);
    text.blank();
    if (!profile.command.empty()) text.line("Job:   {}", profile.command);
    text.line("File:  {}, by {}{}{}", profile.path, profile.tool, profile.version.empty() ? "" : " ",
              profile.version);
    for (const std::string& gap : profile.blind_spots()) text.line("Blind spot: {}", gap);
}

}  // namespace gputrace::output
