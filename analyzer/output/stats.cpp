#include <algorithm>

#include "analyzer/model/wording.h"
#include "analyzer/output/json.h"
#include "analyzer/output/text.h"
#include "analyzer/output/views.h"

namespace gputrace::output {

void show_stats(std::ostream& stream, const Style& style, const Run& run) {
    if (style.json) {
        Json calls = Json::object();
        for (const auto& [name, totals] : run.calls) {
            calls[name] = {
                {"count", totals.count}, {"errors", totals.errors}, {"time_ns", totals.elapsed.count()}};
        }
        return write_document(stream, run,
                              {{"calls", calls}, {"overwritten_events", run.overwritten_events}});
    }
    std::vector<std::pair<std::string, CallTotals>> calls(run.calls.begin(), run.calls.end());
    std::ranges::stable_sort(calls, std::greater(), [](const auto& call) { return call.second.count; });
    std::vector<std::vector<std::string>> rows = {{"function", "calls", "errors", "time waited"}};
    for (const auto& [name, totals] : calls) {
        rows.push_back({name, std::to_string(totals.count), std::to_string(totals.errors),
                        totals.elapsed == Time{} ? "-" : wording::duration(totals.elapsed)});
    }
    Text text(stream, style.full);
    text.table("<>>>", rows);
    text.blank();
    text.line("Counts are for the whole run. Ring records overwritten: {}.{}", run.overwritten_events,
              blind_spots(run).empty() ? " Nothing else was lost." : "");
    text.footer(run);
}

}  // namespace gputrace::output
