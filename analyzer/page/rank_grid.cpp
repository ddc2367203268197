// A cell for each rank. Ranks that do the same thing at the same place form a group.
#include <algorithm>

#include "analyzer/model/wording.h"
#include "analyzer/page/sections.h"

namespace gputrace::page {
namespace {

const char* name_of(RankState state) {
    switch (state) {
        case RankState::working: return "working";
        case RankState::waiting: return "waiting";
        case RankState::absent: return "absent";
        case RankState::finished: return "finished";
        case RankState::failed: return "failed";
        case RankState::missing: break;
    }
    return "missing";
}

}  // namespace

Json rank_grid(const Subject& subject) {
    const Run& run = subject.run;
    if (run.ranks.all.empty()) return nullptr;
    std::map<std::tuple<RankState, Mark, std::string, std::string>, size_t> group_of;
    std::map<std::string, size_t> host_of;
    std::vector<std::vector<int>> members;
    Json groups = Json::array();
    Json hosts = Json::array();
    for (const Rank& rank : run.ranks.all) {
        const Stack& stack = rank.thread ? subject.cast.stack(*rank.thread) : Stack{};
        // Of ranks that wait alike, a finding names only the first as a victim.
        const Mark mark =
            rank.thread && subject.cast.mark(*rank.thread) == Mark::cause ? Mark::cause : Mark::none;
        const std::string place = stack.frames.empty() ? "" : wording::place(stack);
        const auto [group, is_new] =
            group_of.emplace(std::tuple(rank.state, mark, rank.doing, place), groups.size());
        if (is_new) {
            members.emplace_back();
            groups.push_back({{"state", name_of(rank.state)},
                              {"mark", page::name_of(mark)},
                              {"doing", rank.doing},
                              {"place", place},
                              {"stack", subject.stacks.add(stack)}});
        }
        members[group->second].push_back(rank.number);
        const std::string host = rank.process ? run[*rank.process].host : "";
        if (host_of.emplace(host, hosts.size()).second)
            hosts.push_back({{"name", host}, {"ranks", Json::array()}});
        hosts[host_of[host]]["ranks"].push_back(
            {rank.number, rank.process ? run[*rank.process].pid : 0, group->second});
    }
    for (size_t i = 0; i < groups.size(); ++i)
        groups[i].update({{"ranks", as_ranges(members[i])}, {"count", members[i].size()}});
    return {{"groups", groups}, {"hosts", hosts}, {"source", run.ranks.source}};
}

}  // namespace gputrace::page
