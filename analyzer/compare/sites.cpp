// Calls, errors, waits, threads and peaks by call site. docs/profilers.md has these thresholds in a table.
#include <algorithm>

#include "analyzer/compare/differences.h"
#include "analyzer/model/wording.h"

namespace gputrace::compare {
namespace {

using namespace std::chrono_literals;
using Unit = Change::Unit;

// The larger amount must be `ratio` times the smaller, and `gap` more.
struct Threshold {
    double ratio;
    uint64_t gap;

    bool is_met_by(const Both<uint64_t>& amounts) const {
        const uint64_t low = std::min(amounts[0], amounts[1]);
        const uint64_t high = std::max(amounts[0], amounts[1]);
        return high - low >= gap && double(high) / double(low) >= ratio;
    }
};

constexpr Threshold kNever{0, UINT64_MAX};
constexpr uint64_t kMebibyte = 1 << 20;

enum class Nature {
    device,    // the same in every run of a job
    creation,  // likewise, but for pools that grow on demand
    polling,   // up to the scheduler
    other,
};

Nature nature_of(const std::string& function) {
    const auto has = [&](std::string_view part) { return function.find(part) != std::string::npos; };
    if (std::ranges::any_of(
            std::array{"Query", "GetAsyncError", "try", "timed", "clock", "_cond_", "cnd_", "poll", "sleep"},
            has) ||
        function.starts_with("wait"))
        return Nature::polling;
    if (function.starts_with("cu") || function.starts_with("nccl")) return Nature::device;
    const bool creates = function == "pthread_create" || function == "thrd_create" ||
                         function.ends_with("ork") || function.starts_with("posix_spawn");
    return creates ? Nature::creation : Nature::other;
}

Threshold for_calls(Nature nature) {
    switch (nature) {
        case Nature::device: return {1.1, 1};
        case Nature::creation: return {1.5, 2};
        case Nature::polling: return kNever;
        case Nature::other: break;
    }
    return {3, 1000};
}

// A job opens files that may not be there, and tries locks that may be taken.
Threshold for_errors(const std::string& function, Nature nature) {
    const bool should_succeed = nature == Nature::device || nature == Nature::creation ||
                                (nature == Nature::other && function.starts_with("pthread_"));
    return should_succeed ? Threshold{2, 1} : for_calls(nature);
}

Threshold for_peak(Resource resource) {
    if (is_of_the_host(resource))
        return is_measured_in_bytes(resource) ? Threshold{2, 64 * kMebibyte} : Threshold{2, 32};
    return is_measured_in_bytes(resource) ? Threshold{1.25, kMebibyte} : Threshold{1.5, 2};
}

// On a busy machine an idle thread's wait grows with the run, and then its share of the run stays the same.
bool is_wait_significant(const Both<uint64_t>& waited, Nature nature, const Sides& sides) {
    if (!Threshold{3, uint64_t(Time(1s).count())}.is_met_by(waited)) return false;
    const auto share = [&](size_t side) {
        return double(waited[side]) / double(std::max(sides[side]->duration, Time(1)).count());
    };
    const size_t longer = waited[1] > waited[0] ? 1 : 0;
    return nature == Nature::device || share(longer) >= 2 * share(1 - longer);
}

template <class Amount>
struct Paired {
    Both<Amount> amounts{};
    const Stack* stack = nullptr;
};

void add(std::vector<Change>& changes, Change change) {
    if (change.amounts[0] != change.amounts[1]) changes.push_back(std::move(change));
}

void compare_waits(const std::string& what, const Paired<Time>& site, Nature nature,
                   Differences& differences) {
    const Both<uint64_t> waited{uint64_t(site.amounts[0].count()), uint64_t(site.amounts[1].count())};
    // Below this, every wait of every two runs would be listed.
    if (!Threshold{1.25, uint64_t(Time(10ms).count())}.is_met_by(waited)) return;
    differences.waits.push_back({what, site.stack, waited, Unit::nanoseconds,
                                 is_wait_significant(waited, nature, differences.sides)});
}

// Those that a side has counted without their sites, as it does for locks unless a profiler is present.
std::set<std::string> functions_without_sites(const Sides& sides) {
    std::set<std::string> functions;
    for (const Side* side : sides) {
        for (const auto& [key, site] : side->calls) {
            if (key.second.empty()) functions.insert(key.first);
        }
    }
    return functions;
}

template <class Key, class Amount>
std::map<Key, Paired<Amount>> paired(const Sides& sides, std::map<Key, AtSite<Amount>> Side::*sites) {
    std::map<Key, Paired<Amount>> pairs;
    for (const size_t side : {0, 1}) {
        for (const auto& [key, site] : sides[side]->*sites) {
            pairs[key].amounts[side] = site.amount;
            pairs[key].stack = site.stack;
        }
    }
    return pairs;
}

void compare_calls(const std::string& function, const Paired<CallTotals>& site, Differences& differences) {
    const Nature nature = nature_of(function);
    const CallTotals& a = site.amounts[0];
    const CallTotals& b = site.amounts[1];
    const Both<uint64_t> counts{a.count, b.count};
    const Both<uint64_t> errors{a.errors, b.errors};
    add(nature == Nature::creation ? differences.threads : differences.calls,
        {function, site.stack, counts, Unit::count, for_calls(nature).is_met_by(counts)});
    add(differences.errors,
        {function, site.stack, errors, Unit::count, for_errors(function, nature).is_met_by(errors)});
    // Waits for locks are known by site, even where their calls are not.
    const bool takes_lock = function.ends_with("lock") || function.starts_with("sem_");
    if (!takes_lock) compare_waits(function, {{a.elapsed, b.elapsed}, site.stack}, nature, differences);
}

void put_largest_first(std::vector<Change>& changes) {
    std::ranges::stable_sort(changes, std::greater(), [](const Change& change) {
        const uint64_t low = std::min(change.amounts[0], change.amounts[1]);
        const uint64_t high = std::max(change.amounts[0], change.amounts[1]);
        // A site that only one run has says more than one that a shorter run passed less often.
        return std::tuple(change.is_significant, change.unit == Unit::count && low == 0, high - low);
    });
}

}  // namespace

void compare_sites(Differences& differences) {
    const std::set<std::string> without_sites = functions_without_sites(differences.sides);
    std::map<std::pair<std::string, std::string>, Paired<CallTotals>> calls;
    for (const size_t side : {0, 1}) {
        for (const auto& [key, site] : differences.sides[side]->calls) {
            const bool by_site = !without_sites.contains(key.first);
            Paired<CallTotals>& pair = calls[{key.first, by_site ? key.second : ""}];
            add_to(pair.amounts[side], site.amount);
            if (by_site) pair.stack = site.stack;
        }
    }
    for (const auto& [key, site] : calls) compare_calls(key.first, site, differences);
    for (const auto& [key, site] : paired(differences.sides, &Side::lock_waits))
        compare_waits(wording::lock_kind(key.first), site, Nature::other, differences);
    for (const auto& [key, site] : paired(differences.sides, &Side::peaks)) {
        add(differences.peaks, {terms_for(key.first).noun, site.stack, site.amounts,
                                is_measured_in_bytes(key.first) ? Unit::bytes : Unit::count,
                                for_peak(key.first).is_met_by(site.amounts)});
    }
    for (std::vector<Change>* changes : {&differences.calls, &differences.errors, &differences.waits,
                                         &differences.threads, &differences.peaks})
        put_largest_first(*changes);
}

}  // namespace gputrace::compare
