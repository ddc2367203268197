#include "analyzer/model/scattered_sites.h"

#include <algorithm>
#include <map>
#include <set>
#include <tuple>

namespace gputrace {
namespace {

using Group = std::vector<const Site*>;

constexpr size_t kFewestStacks = 16;

// Counted from the innermost, with a recursion as one line. Empty past the last.
std::string own_line(const Stack& stack, size_t depth) {
    std::set<std::string_view> functions;
    for (const Frame& frame : stack.frames) {
        if (!frame.is_in_library() && functions.insert(frame.function).second && depth-- == 0)
            return Stack{{frame}}.signature();
    }
    return "";
}

// The innermost lines may be a wrapper's, which the model is loaded through too. The few that part from all
// the others further out are left out.
Group core_of(const Run& run, Group group) {
    for (size_t depth = 1;; ++depth) {
        std::map<std::string, Group> by_line;
        for (const Site* site : group) by_line[own_line(run[site->stack], depth)].push_back(site);
        const auto most =
            std::ranges::max_element(by_line, {}, [](const auto& one) { return one.second.size(); });
        if (most->first.empty() || most->second.size() < group.size() * 3 / 4) return group;
        group = std::move(most->second);
    }
}

// A few that grow among many that do not are a finding by themselves. A few that do not among many that do
// are the model, as is one that holds far more than the others.
Group those_alike(Group group, const std::set<const Site*>& growing) {
    const auto grows = [&](const Site* site) { return growing.contains(site); };
    const bool do_most_grow = size_t(std::ranges::count_if(group, grows)) > group.size() / 2;
    std::erase_if(group, [&](const Site* site) { return grows(site) != do_most_grow; });
    std::ranges::stable_sort(group, {}, &Site::peak);
    const uint64_t median = group[group.size() / 2]->peak;
    std::erase_if(group, [&](const Site* site) { return site->peak / 8 > median; });
    return group;
}

}  // namespace

std::vector<Group> scattered_sites(const Run& run, const std::vector<Timeline>& timelines) {
    std::map<std::tuple<ProcessId, std::optional<Device>, std::string>, Group> by_line;
    std::set<const Site*> growing;
    for (const Timeline& timeline : timelines) {
        const Site& site = timeline.site;
        if (site.resource != Resource::device_memory || is_pool_segment(run, site)) continue;
        if (timeline.is_growing) growing.insert(&site);
        if (std::string line = own_line(run[site.stack], 0); !line.empty())
            by_line[{site.stack.process, site.device, std::move(line)}].push_back(&site);
    }
    std::vector<Group> groups;
    for (auto& [line, group] : by_line) {
        if (group.size() >= kFewestStacks)
            groups.push_back(those_alike(core_of(run, std::move(group)), growing));
    }
    return groups;
}

}  // namespace gputrace
