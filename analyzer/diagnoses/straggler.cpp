// One rank keeps the others waiting, step after step. It is found by how long each rank's host works between
// collectives, which needs no clock in common.
#include <fmt/format.h>

#include <algorithm>

#include "analyzer/diagnoses/rank_findings.h"
#include "analyzer/model/wording.h"

namespace gputrace {
namespace {

using namespace std::chrono_literals;

constexpr uint64_t kFewestCalls = 32;
// The calls are cut into stretches, and it must be the slowest by a margin in nearly all.
constexpr uint64_t kStretches = 8;
constexpr size_t kMostExceptions = 1;
constexpr int kLeastSharePercent = 20;
constexpr Time kLeastDelay = 20ms;

struct Stretch {
    const Member* slowest = nullptr;
    Time delay{};
    Time length{};
};

std::optional<Stretch> measure(const Communicator& communicator, uint64_t first, uint64_t last) {
    std::vector<std::pair<Time, const Member*>> work;
    Time length{};
    for (const auto& entry : communicator.members) {
        const Channel& channel = entry.second.collectives;
        const CollectiveCall* begin = channel.from(first);
        const CollectiveCall* end = channel.from(last);
        if (begin == nullptr || end == nullptr || begin->thread != end->thread) return std::nullopt;
        length = end->time - begin->time;
        work.emplace_back(length - (end->blocked - begin->blocked), &entry.second);
    }
    std::ranges::sort(work);
    return Stretch{work.back().second, work.back().first - work[(work.size() - 1) / 2].first, length};
}

std::optional<Finding> examine(const Run& run, const Communicator& communicator) {
    uint64_t first = 0;
    uint64_t last = UINT64_MAX;
    for (const auto& entry : communicator.members) {
        const Channel& channel = entry.second.collectives;
        if (channel.calls.empty()) return std::nullopt;
        first = std::max(first, channel.calls[0].position);
        last = std::min(last, channel.count());
    }
    if (communicator.members.size() < 2 || last < first || last - first < kFewestCalls) return std::nullopt;
    const uint64_t step = (last - first) / kStretches;
    std::map<const Member*, std::vector<Stretch>> by_rank;
    for (uint64_t i = 0; i < kStretches; ++i) {
        const std::optional<Stretch> stretch = measure(communicator, last - (i + 1) * step, last - i * step);
        if (stretch && stretch->delay >= kLeastDelay &&
            stretch->delay >= stretch->length / 100 * kLeastSharePercent)
            by_rank[stretch->slowest].push_back(*stretch);
    }
    for (const auto& [member, stretches] : by_rank) {
        if (stretches.size() + kMostExceptions < kStretches) continue;
        Time delay{};
        Time length{};
        for (const Stretch& stretch : stretches) {
            delay += stretch.delay / kStretches;
            length += stretch.length / kStretches;
        }
        const auto calls = double(stretches.size() * step) / kStretches;
        Finding finding{
            "straggler",
            Severity::note,
            fmt::format("{} keeps the others waiting: over the last {} collectives, its host worked {} "
                        "longer for each than the median rank's, which is {:.0f}% of the time.",
                        wording::capitalized(wording::ranks(run, {member->peer}).name), step * kStretches,
                        wording::duration(Time(int64_t(double(delay.count()) / calls))),
                        std::min(100.0, 100.0 * double(delay.count()) / double(length.count()))),
            "Look for what only that rank does between collectives, for slower input, and for other load on "
            "its host.",
            {},
            {}};
        RankParties culprit(run);
        culprit.add(member->peer, "arrives last", member->collectives.calls.back().stack);
        culprit.blame_in(finding);
        return finding;
    }
    return std::nullopt;
}

}  // namespace

std::optional<Finding> find_straggler(const RankEvidence& evidence) {
    if (evidence.run.ranks.collectives == nullptr) return std::nullopt;
    for (const Communicator& communicator : evidence.run.ranks.collectives->communicators) {
        if (communicator.is_superseded || !communicator.is_comparable()) continue;
        if (std::optional<Finding> finding = examine(evidence.run, communicator)) return finding;
    }
    return std::nullopt;
}

}  // namespace gputrace
