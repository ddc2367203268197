#include "analyzer/model/call_sites.h"

#include "analyzer/model/build_run.h"

namespace gputrace {

void add_to(CallTotals& sum, const CallTotals& part) {
    sum.count += part.count;
    sum.errors += part.errors;
    sum.elapsed = std::min(sum.elapsed + part.elapsed, Time::max() / 2);
}

std::vector<CallSite> call_sites(const read::Recording& recording) {
    std::vector<CallSite> sites;
    for (size_t i = 0; i < recording.images.size(); ++i) {
        const read::Image& image = recording.images[i];
        std::map<std::pair<format::CallId, format::StackId>, CallTotals> lanes;
        image.file.call_counts.for_each([&](const format::CallCounts& counts) {
            if (counts.name == format::TextId::none || counts.count == 0) return;
            add_to(lanes[{counts.call, counts.stack}],
                   {counts.count, counts.errors, Time(image.clock.duration(counts.elapsed))});
        });
        std::map<format::CallId, std::string> names = call_names(image);
        for (const auto& [site, totals] : lanes) {
            if (!names[site.first].empty())
                sites.push_back({names[site.first], {ProcessId(i), site.second}, totals});
        }
    }
    return sites;
}

}  // namespace gputrace
