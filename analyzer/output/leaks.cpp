#include <algorithm>
#include <cmath>
#include <span>

#include "analyzer/model/timelines.h"
#include "analyzer/model/wording.h"
#include "analyzer/output/json.h"
#include "analyzer/output/text.h"
#include "analyzer/output/views.h"

namespace gputrace::output {
namespace {

constexpr int kColumns = 60;

const char* trend_of(const Timeline& timeline) {
    return timeline.is_growing ? "growing" : timeline.site.live == 0 ? "released" : "level";
}

std::string level_text(const Site& site, uint64_t level) {
    return is_measured_in_bytes(site.resource) ? wording::bytes(level) : std::to_string(level);
}

// A bar for each stretch of the process's life, in eighths of a row.
void draw(Text& text, const Timeline& timeline, Time start, int rows) {
    constexpr const char* kBars[] = {" ", "▁", "▂", "▃", "▄", "▅", "▆", "▇", "█"};
    const Site& site = timeline.site;
    const Time width = (timeline.end - start) / kColumns + Time(1);
    std::vector<int> heights;
    for (int column = 0; column < kColumns; ++column) {
        const uint64_t level =
            std::min(site.peak, timeline.highest_in(start + width * column, start + width * (column + 1)));
        heights.push_back(
            int(std::ceil(double(level) / double(std::max<uint64_t>(site.peak, 1)) * rows * 8)));
    }
    for (int row = rows - 1; row >= 0; --row) {
        std::string bars;
        for (const int height : heights) bars += kBars[std::clamp(height - row * 8, 0, 8)];
        text.line("  {:>9} │{}", row == rows - 1 ? level_text(site, site.peak) : "",
                  bars.erase(bars.find_last_not_of(' ') + 1));
    }
    text.line("  {:>9} └{:─<{}}", "", "", kColumns);
    text.line("  {:>9}  {:<30}{:>30}", "", start == Time{} ? "0" : wording::duration(start),
              wording::duration(timeline.end));
}

void show_timeline(Text& text, const Run& run, const Timeline& timeline) {
    const Site& site = timeline.site;
    const Process& process = run[site.stack.process];
    std::string heading = fmt::format("{}: {} at the end", wording::capitalized(trend_of(timeline)),
                                      wording::amount(site.resource, site.live));
    if (timeline.is_growing) heading += ", +" + rate_of(timeline);
    const std::string counts =
        site.resource == Resource::host_memory
            ? "sampled"
            : fmt::format("{} of {} not released", site.live_count, site.acquired_count);
    text.line("{} ({}, process {}{})", heading, counts, process.pid,
              site.device ? fmt::format(", device {}", site.device->ordinal) : "");
    if (const std::optional<Time> left = timeline.time_to_ceiling(); left && *left > Time{}) {
        text.line("  Reaches {} in {}.", timeline.ceiling->name, wording::duration(*left));
    } else if (timeline.ceiling) {
        text.line("  Has reached {}.", timeline.ceiling->name);
    }
    text.stack(run[site.stack], 4);
    draw(text, timeline, std::min(process.started, timeline.end), timeline.is_growing ? 5 : 2);
}

Json json_of_timeline(const Run& run, const Timeline& timeline) {
    const Site& site = timeline.site;
    Json points = Json::array();
    for (const Sample& sample : site.samples) {
        points.push_back({{"time_ns", sample.time.count()},
                          {"level", sample.level},
                          {"low", sample.low},
                          {"high", sample.high}});
    }
    Json entry = {{"resource", terms_for(site.resource).key},
                  {"pid", run[site.stack.process].pid},
                  {"device", site.device ? Json(site.device->ordinal) : Json()},
                  {"trend", trend_of(timeline)}};
    if (is_measured_in_bytes(site.resource)) entry["bytes"] = site.live;
    const std::optional<Time> left = timeline.time_to_ceiling();
    entry.update({{"count", site.live_count},
                  {"peak", site.peak},
                  {"acquisitions", site.acquired_count},
                  {"growth_per_second", timeline.is_growing ? timeline.growth_per_second() : 0},
                  {"limit", timeline.ceiling
                                ? Json{{"name", timeline.ceiling->name}, {"level", timeline.ceiling->level}}
                                : Json()},
                  {"seconds_to_limit", left ? Json(std::chrono::duration<double>(*left).count()) : Json()},
                  {"failure_ns", timeline.failure ? Json(timeline.failure->count()) : Json()},
                  {"stack", json_of(run[site.stack])},
                  {"timeline", points}});
    return entry;
}

struct CardTotals {
    uint64_t bytes = 0;
    uint64_t tensor_bytes = 0;
    uint64_t reserved = 0;
};

// What a process held went with it. So one counts only if it was still there when the card's last user came.
std::vector<CardTotals> totals_by_card(const Run& run) {
    std::map<std::pair<CardId, ProcessId>, Time> arrivals;
    for (const Site& site : run.sites) {
        if (!site.device) continue;
        Time& arrival =
            arrivals.try_emplace({site.device->card, site.stack.process}, site.first).first->second;
        arrival = std::min(arrival, site.first);
    }
    std::vector<Time> last_arrivals(run.cards.size());
    for (const auto& [user, time] : arrivals)
        last_arrivals[size_t(user.first)] = std::max(last_arrivals[size_t(user.first)], time);
    const auto had_gone = [&](ProcessId process, const Device& device) {
        const Ending& ending = run[process].ending;
        return ending.is_over() && ending.time < last_arrivals[size_t(device.card)];
    };
    std::vector<CardTotals> totals(run.cards.size());
    for (const Site& site : run.sites) {
        if (!site.device || had_gone(site.stack.process, *site.device)) continue;
        if (site.resource == Resource::device_memory) totals[size_t(site.device->card)].bytes += site.live;
        if (site.resource == Resource::tensor) totals[size_t(site.device->card)].tensor_bytes += site.live;
    }
    for (const CachingAllocator& allocator : run.allocators) {
        if (!had_gone(allocator.process, allocator.device))
            totals[size_t(allocator.device.card)].reserved += allocator.reserved;
    }
    return totals;
}

Json json_of_cards(const Run& run) {
    Json cards = Json::array();
    for (const CardTotals& totals : totals_by_card(run)) {
        const Card& card = run.cards[cards.size()];
        cards.push_back({{"uuid", card.uuid},
                         {"name", card.name},
                         {"capacity", card.capacity},
                         {"bytes", totals.bytes},
                         {"tensor_bytes", totals.tensor_bytes},
                         {"reserved_bytes", totals.reserved}});
    }
    return cards;
}

void show_cards(Text& text, const Run& run) {
    std::vector<std::vector<std::string>> rows = {
        {"device", "uuid", "capacity", "live at the end", "tensors", "reserved for tensors"}};
    for (const CardTotals& totals : totals_by_card(run)) {
        const Card& card = run.cards[rows.size() - 1];
        const auto if_any = [&](uint64_t bytes) {
            return totals.reserved != 0 ? wording::bytes(bytes) : "-";
        };
        rows.push_back({card.name, card.uuid.substr(0, 12), wording::bytes(card.capacity),
                        wording::bytes(totals.bytes), if_any(totals.tensor_bytes), if_any(totals.reserved)});
    }
    if (rows.size() == 1) return;
    text.blank();
    text.table("<<>>>>", rows);
}

}  // namespace

void show_leaks(std::ostream& stream, const Style& style, const Run& run) {
    const std::vector<Timeline> timelines = timelines_of(run);
    if (style.json) {
        Json sites = Json::array();
        for (const Timeline& timeline : timelines) sites.push_back(json_of_timeline(run, timeline));
        return write_document(stream, run, {{"sites", sites}, {"devices", json_of_cards(run)}});
    }
    Text text(stream, style.full);
    const auto growing = size_t(std::ranges::count_if(timelines, &Timeline::is_growing));
    text.line("{} acquired memory, handles, threads, processes or descriptors; {} kept growing.",
              wording::counted(timelines.size(), "call site"),
              growing == 0 ? "none" : std::to_string(growing));
    show_cards(text, run);
    const size_t shown = text.shown(timelines.size(), std::clamp<size_t>(growing + 2, 5, 20));
    for (const Timeline& timeline : std::span(timelines).first(shown)) {
        text.blank();
        show_timeline(text, run, timeline);
    }
    text.omitted(timelines.size() - shown, "sites");
    text.footer(run);
}

}  // namespace gputrace::output
