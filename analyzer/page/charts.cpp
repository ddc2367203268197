// What was held over time, stacked by call site: a chart for each resource and device.
#include <fmt/format.h>

#include <algorithm>
#include <set>

#include "analyzer/model/timelines.h"
#include "analyzer/model/wording.h"
#include "analyzer/page/sections.h"

namespace gputrace::page {
namespace {

constexpr size_t kMostCharts = 16;
constexpr size_t kMostBands = 7;
constexpr size_t kMostColumns = 300;
constexpr size_t kMostFlameStacks = 200;
constexpr uint64_t kFewHandles = 16;  // fewer threads or handles than this are not worth a chart

struct Chart {
    Resource resource{};
    std::string where;
    std::optional<Device> device;
    std::vector<const Timeline*> timelines;
    const Failure* failure = nullptr;
    const Timeline* limited = nullptr;  // the site that has failed or will
    size_t finding = SIZE_MAX;          // the first that blames one of its sites
};

// The sites of all processes that have one stack.
struct Band {
    std::vector<const Timeline*> timelines;
    uint64_t at_peak = 0;
    bool is_blamed = false;
    bool is_growing = false;
};

class Charts {
public:
    explicit Charts(const Subject& subject)
        : run_(subject.run), stacks_(subject.stacks), cast_(subject.cast), timelines_(timelines_of(run_)) {
        for (size_t i = 0; i < subject.findings.size(); ++i) {
            if (subject.findings[i].severity == Severity::note) continue;
            for (const Party& culprit : subject.findings[i].culprits) {
                if (!culprit.bytes && !culprit.count) continue;
                blamed_.emplace(std::pair(culprit.stack.signature(), culprit.bytes.has_value()), i);
            }
        }
    }

    Json json() const {
        Json list = Json::array();
        size_t omitted = 0;
        for (const Chart& chart : grouped()) {
            Json json = list.size() < kMostCharts ? json_of(chart) : Json();
            omitted += list.size() < kMostCharts ? 0 : 1;
            if (!json.is_null()) list.push_back(std::move(json));
        }
        add_usage(list, "resident memory", true, &Usage::resident);
        add_usage(list, "open descriptors", false, &Usage::descriptors);
        return list.empty() ? Json() : Json{{"list", list}, {"omitted", omitted}};
    }

private:
    // One call can acquire two things, as a thread takes address space, or a first allocation a context.
    size_t finding_about(const Timeline& timeline) const {
        const std::string signature = run_[timeline.site.stack].signature();
        const bool is_in_bytes = is_measured_in_bytes(timeline.site.resource);
        auto found = blamed_.find({signature, is_in_bytes});
        if (found == blamed_.end() && (timeline.is_growing || timeline.failure))
            found = blamed_.find({signature, !is_in_bytes});
        return found == blamed_.end() ? SIZE_MAX : found->second;
    }

    std::vector<Chart> grouped() const {
        // Most limits are a process's own, so one that is near its limit is drawn alone.
        std::set<std::pair<Resource, ProcessId>> limited;
        std::set<std::string> hosts;
        for (const Process& process : run_.processes) hosts.insert(process.host);
        for (const Timeline& timeline : timelines_) {
            if (timeline.ceiling || timeline.failure)
                limited.emplace(timeline.site.resource, timeline.site.stack.process);
        }
        std::map<std::tuple<Resource, std::optional<CardId>, std::string>, Chart> charts;
        for (const Timeline& timeline : timelines_) {
            const Site& site = timeline.site;
            const Process& process = run_[site.stack.process];
            std::string where = hosts.size() > 1 ? process.host : "";
            if (!site.device && limited.contains({site.resource, site.stack.process}))
                where = fmt::format("process {}{}{}", process.pid, where.empty() ? "" : " on ", where);
            Chart& chart =
                charts[{site.resource, site.device ? std::optional(site.device->card) : std::nullopt, where}];
            if (chart.timelines.empty()) chart = {site.resource, where, site.device, {}};
            chart.timelines.push_back(&timeline);
            const size_t finding = finding_about(timeline);
            const bool is_more_telling = chart.limited == nullptr || finding < finding_about(*chart.limited);
            if ((timeline.ceiling || timeline.failure) && is_more_telling) chart.limited = &timeline;
            chart.finding = std::min(chart.finding, finding);
        }
        std::vector<Chart> all;
        for (auto& [key, chart] : charts) {
            for (const Failure& failure : run_.failures) {
                if (failure.kind == FailureKind::out_of_memory && is_on_device(chart.resource) &&
                    chart.device && failure.device && failure.device->card == chart.device->card &&
                    (chart.failure == nullptr || failure.later_successes < chart.failure->later_successes))
                    chart.failure = &failure;
            }
            all.push_back(std::move(chart));
        }
        std::ranges::stable_sort(all, {}, [](const Chart& chart) {
            const bool has_failed =
                chart.failure != nullptr || (chart.limited != nullptr && chart.limited->failure);
            return std::tuple(chart.finding, !has_failed,
                              !std::ranges::any_of(chart.timelines, &Timeline::is_growing),
                              !is_measured_in_bytes(chart.resource));
        });
        return all;
    }

    static bool is_on_device(Resource resource) {
        return resource == Resource::device_memory || resource == Resource::tensor;
    }

    // Samples are coarse, but the level at a failure is exact. What a process held goes when it does.
    uint64_t level_of(const Chart& chart, const Timeline& timeline, Time time) const {
        const Site& site = timeline.site;
        const Ending& ending = run_[site.stack.process].ending;
        if (chart.failure != nullptr && time == chart.failure->time &&
            site.stack.process == chart.failure->stack.process)
            return site.live_at_failure;
        const bool is_gone = ending.is_over() && time > timeline.end && site.stack.process != run_.root();
        return is_gone ? 0 : timeline.level_at(time);
    }

    // The last moment at which the total was highest.
    Time peak_of(const Chart& chart) const {
        std::map<Time, double> changes;
        for (const Timeline* timeline : chart.timelines) {
            double level = 0;
            for (const Sample& sample : timeline->site.samples) {
                changes[sample.time] += double(sample.level) - level;
                level = double(sample.level);
            }
            if (level_of(chart, *timeline, timeline->end + Time(1)) == 0)
                changes[timeline->end + Time(1)] -= level;
        }
        Time peak{};
        double total = 0;
        double highest = 0;
        for (const auto& [time, change] : changes) {
            total += change;
            if (total >= highest && change > 0) std::tie(highest, peak) = std::pair(total, time);
        }
        return peak;
    }

    // Every change if there are few, and otherwise even steps; and in any case `marked`.
    std::vector<Time> columns_of(const Chart& chart, Time marked, bool has_failed) const {
        std::set<Time> changes = {marked};
        Time end = marked;
        for (const Timeline* timeline : chart.timelines) {
            for (const Sample& sample : timeline->site.samples) changes.insert(sample.time);
            changes.insert(timeline->end + Time(1));
            end = std::max(end, timeline->end);
        }
        const Time first = *changes.begin();
        // What follows a failure is mostly the program's way out.
        if (has_failed) end = std::min(end, marked + (marked - first) / 25);
        const Time begin = std::max(first - (end - first) / 50 - Time(1), std::min(first, Time{}));
        changes.erase(changes.upper_bound(end), changes.end());
        if (changes.size() > kMostColumns) {
            changes = {marked};
            for (size_t i = 1; i < kMostColumns; ++i)
                changes.insert(begin + (end - begin) / kMostColumns * i);
        }
        changes.insert({begin, end});
        return {changes.begin(), changes.end()};
    }

    std::vector<Band> bands_of(const Chart& chart, Time peak) const {
        std::map<std::string, Band> by_stack;
        for (const Timeline* timeline : chart.timelines) {
            Band& band = by_stack[run_[timeline->site.stack].signature()];
            band.timelines.push_back(timeline);
            band.at_peak += level_of(chart, *timeline, peak);
            band.is_blamed = band.is_blamed || finding_about(*timeline) != SIZE_MAX;
            band.is_growing = band.is_growing || timeline->is_growing;
        }
        std::vector<Band> bands;
        bands.reserve(by_stack.size());
        for (auto& [signature, band] : by_stack) bands.push_back(std::move(band));
        std::ranges::stable_sort(bands, std::greater(), [](const Band& band) {
            return std::tuple(band.is_blamed, band.is_growing, band.at_peak, band.timelines[0]->site.peak);
        });
        return bands;
    }

    Json levels_of(const Chart& chart, const std::vector<const Timeline*>& timelines,
                   const std::vector<Time>& columns) const {
        std::vector<uint64_t> levels(columns.size());
        for (const Timeline* timeline : timelines) {
            for (size_t i = 0; i < columns.size(); ++i) levels[i] += level_of(chart, *timeline, columns[i]);
        }
        return levels;
    }

    Json json_of(const Chart& chart, const Band& band, const std::vector<Time>& columns) const {
        const StackRef stack = band.timelines[0]->site.stack;
        std::set<int32_t> pids;
        for (const Timeline* timeline : band.timelines) pids.insert(run_[timeline->site.stack.process].pid);
        return {{"label", wording::place_past_helpers(run_, stack)},
                {"who", pids.size() == 1 ? fmt::format("process {}", *pids.begin())
                                         : wording::counted(pids.size(), "process")},
                {"stack", stacks_.add(run_[stack])},
                {"blamed", band.is_blamed},
                {"growing", band.is_growing},
                {"levels", levels_of(chart, band.timelines, columns)}};
    }

    Json limit_of(const Chart& chart, Time marked) const {
        if (is_on_device(chart.resource) && chart.device && run_[chart.device->card].capacity != 0) {
            const uint64_t capacity = run_[chart.device->card].capacity;
            return {{"level", capacity}, {"label", "capacity, " + wording::bytes(capacity)}};
        }
        if (chart.limited == nullptr || !chart.limited->ceiling) return nullptr;
        uint64_t level = chart.limited->ceiling->level;
        for (const Timeline* other : chart.timelines)
            level += other != chart.limited ? level_of(chart, *other, marked) : 0;
        return {{"level", level}, {"label", chart.limited->ceiling->name + " is reached here"}};
    }

    Json failure_of(const Chart& chart) const {
        if (const Failure* failure = chart.failure) {
            const std::string amount =
                failure->requested != 0 ? " of " + wording::bytes(failure->requested) : "";
            return stacks_.exhibit(failure->call + amount + " failed", run_[failure->stack]);
        }
        if (chart.limited == nullptr || !chart.limited->failure) return nullptr;
        const auto refusal = std::ranges::find(run_.faults.refusals, *chart.limited->failure, &Refusal::time);
        if (refusal == run_.faults.refusals.end()) return {{"caption", "ran out"}};
        return stacks_.exhibit(refusal->call + " failed", run_[refusal->stack]);
    }

    Json json_of(const Chart& chart) const {
        const std::optional<Time> failed = chart.failure != nullptr   ? chart.failure->time
                                           : chart.limited != nullptr ? chart.limited->failure
                                                                      : std::nullopt;
        const Time peak = failed ? *failed : peak_of(chart);
        const std::vector<Band> bands = bands_of(chart, peak);

        const bool is_telling =
            failed || is_measured_in_bytes(chart.resource) || bands[0].is_blamed || bands[0].is_growing;
        uint64_t total = 0;
        for (const Band& band : bands) total += band.at_peak;
        if (total < (failed ? 0 : is_telling ? 1 : kFewHandles)) return nullptr;
        const std::vector<Time> columns = columns_of(chart, peak, failed.has_value());

        Json series = Json::array();
        Json flame = Json::array();
        std::vector<const Timeline*> rest;
        for (const Band& band : bands) {
            if (series.size() < kMostBands) {
                series.push_back(json_of(chart, band, columns));
            } else {
                rest.insert(rest.end(), band.timelines.begin(), band.timelines.end());
            }
            if (band.at_peak != 0 && flame.size() < kMostFlameStacks)
                flame.push_back(
                    {stacks_.add(run_[band.timelines[0]->site.stack]), band.at_peak, band.is_blamed});
        }
        if (!rest.empty()) {
            series.push_back({{"label", wording::counted(bands.size() - kMostBands, "other call site")},
                              {"is_rest", true},
                              {"levels", levels_of(chart, rest, columns)}});
        }
        const std::string noun = terms_for(chart.resource).noun;
        std::string where = chart.where;
        if (chart.device) where = wording::device(run_, chart.device) + (where.empty() ? "" : " of " + where);
        return {{"what", is_measured_in_bytes(chart.resource) ? noun : wording::counted(2, noun).substr(2)},
                {"where", where},
                {"in_bytes", is_measured_in_bytes(chart.resource)},
                {"explains_verdict", chart.finding == 0},
                {"times", in_seconds(columns)},
                {"peak", std::ranges::find(columns, peak) - columns.begin()},
                {"series", series},
                {"flame", flame},
                {"limit", limit_of(chart, peak)},
                {"failure", failure_of(chart)}};
    }

    static std::vector<double> in_seconds(const std::vector<Time>& times) {
        std::vector<double> all(times.size());
        std::ranges::transform(times, all.begin(), seconds);
        return all;
    }

    // What the monitor read from /proc, which has processes but no call sites.
    void add_usage(Json& list, const char* what, bool is_in_bytes, uint64_t Usage::*field) const {
        std::vector<ProcessId> processes;
        for (size_t i = 0; i < run_.processes.size(); ++i) {
            if (run_.processes[i].usage.size() > 1) processes.push_back(ProcessId(i));
        }
        if (processes.empty()) return;
        std::ranges::stable_sort(processes, std::greater(), [&](ProcessId id) {
            return std::ranges::max(run_[id].usage, {}, field).*field;
        });
        std::vector<Time> columns;
        const Time end = output::end_of(run_);
        for (size_t i = 0; i <= kMostColumns; ++i) columns.push_back(end / kMostColumns * i);
        std::vector<std::vector<uint64_t>> levels(std::min(processes.size(), kMostBands + 1),
                                                  std::vector<uint64_t>(columns.size()));
        std::vector<uint64_t> totals(columns.size());
        for (size_t place = 0; place < processes.size(); ++place) {
            const std::vector<Usage>& usage = run_[processes[place]].usage;
            const Time gone = output::end_of(run_, processes[place]);
            for (size_t i = 0; i < columns.size() && columns[i] <= gone; ++i) {
                const auto after = std::ranges::upper_bound(usage, columns[i], {}, &Usage::time);
                const uint64_t level = after == usage.begin() ? 0 : after[-1].*field;
                levels[std::min(place, kMostBands)][i] += level;
                totals[i] += level;
            }
        }
        const auto peak = std::ranges::max_element(totals);
        if (*peak == 0) return;
        Json series = Json::array();
        for (size_t i = 0; i < levels.size(); ++i) {
            const std::optional<int> rank = cast_.rank(processes[i]);
            const std::string label = i == kMostBands
                                          ? wording::counted(processes.size() - i, "other process")
                                      : rank ? fmt::format("rank {}", *rank)
                                             : fmt::format("process {}", run_[processes[i]].pid);
            series.push_back({{"label", label}, {"is_rest", i == kMostBands}, {"levels", levels[i]}});
        }
        list.push_back({{"what", what},
                        {"where", "by process"},
                        {"in_bytes", is_in_bytes},
                        {"times", in_seconds(columns)},
                        {"peak", peak - totals.begin()},
                        {"series", series},
                        {"flame", Json::array()}});
    }

    const Run& run_;
    StackTable& stacks_;
    const Cast& cast_;
    std::vector<Timeline> timelines_;
    std::map<std::pair<std::string, bool>, size_t> blamed_;  // stack, and whether for bytes: the finding
};

}  // namespace

Json charts(const Subject& subject) { return Charts(subject).json(); }

}  // namespace gputrace::page
