#include "analyzer/model/build_resources.h"

#include <fmt/format.h>

#include <algorithm>
#include <span>

#include "analyzer/model/launches.h"

namespace gputrace {
namespace {

// More than any recorder keeps. Each costs a pass over the events.
constexpr size_t kMostFailedCalls = 64;

// As nvidia-smi prints it.
std::string uuid_of(const format::DeviceRecord& record) {
    if (std::ranges::count(record.uuid, 0) == sizeof record.uuid) return "";
    std::string text = "GPU";
    for (size_t i = 0; i < sizeof record.uuid; ++i) {
        text +=
            fmt::format("{}{:02x}", i == 0 || (i >= 4 && i <= 10 && i % 2 == 0) ? "-" : "", record.uuid[i]);
    }
    return text;
}

class ResourceTranslator {
public:
    ResourceTranslator(const read::Image& image, ProcessId process,
                       const std::map<format::CallId, std::string>& call_names, Run& run)
        : image_(image), process_(process), call_names_(call_names), run_(run) {}

    void translate() {
        image_.file.devices.for_each([&](const format::DeviceRecord& record) { add_device(record); });
        image_.file.sites.for_each([&](const format::SiteRecord& record) { add_site(record); });
        image_.file.failures.for_each([&](const format::FailureRecord& record) { add_failure(record); });
        image_.file.failed_calls.for_each(
            [&](const format::FailedCallRecord& record) { add_failed_call(record); });
        for (const auto& [record, is_over] : last_launches(image_.file)) {
            run_.launches.push_back({time(record.time),
                                     device(record.device),
                                     name_of(record.call),
                                     record.tid,
                                     {process_, record.stack},
                                     is_over});
        }
    }

private:
    Time time(format::Ticks ticks) const { return Time(image_.clock.time(ticks)); }

    std::string name_of(format::CallId call) const {
        return call_names_.contains(call) ? call_names_.at(call) : "a CUDA call";
    }

    std::optional<Device> device(int ordinal) const {
        return cards_.contains(ordinal) ? std::optional(Device{cards_.at(ordinal), ordinal}) : std::nullopt;
    }

    void add_device(const format::DeviceRecord& record) {
        if (record.is_valid == 0 || record.device < 0) return;
        Card card{run_[process_].host, uuid_of(record), read::text_of(record.name), record.capacity};
        const auto same = std::ranges::find_if(run_.cards, [&](const Card& other) {
            return !card.uuid.empty() && other.uuid == card.uuid && other.host == card.host;
        });
        const auto id = CardId(same - run_.cards.begin());
        if (same == run_.cards.end()) run_.cards.push_back(std::move(card));
        cards_[record.device] = id;
        if (record.reserved != 0) run_.allocators.push_back({process_, {id, record.device}, record.reserved});
    }

    std::vector<Sample> samples_of(const format::SiteRecord& record) const {
        std::vector<Sample> samples;
        for (const format::Sample& sample :
             std::span(record.samples, std::min(record.sample_count, format::SiteRecord::kSamples))) {
            samples.push_back({time(sample.time), sample.level, sample.low, sample.high});
        }
        std::ranges::stable_sort(samples, {}, &Sample::time);
        // The last change is missing if two threads made one at once, or the process was killed in it.
        if (samples.empty() || samples.back().level != record.live) {
            samples.push_back({samples.empty() ? time(record.first) : samples.back().time, record.live,
                               record.live, record.live});
        }
        return samples;
    }

    std::optional<format::StackId> python_part_of(format::StackId stack) const {
        const format::StackNode* top = image_.stack_node(stack);
        if (top == nullptr || top->module != format::kWithPython) return std::nullopt;
        return format::StackId(top->offset);
    }

    // Naming native frames takes a large library's debug information, and there are hundreds of these sites.
    // Their Python lines are enough. None, for a trifle that has no such line.
    std::optional<format::StackId> stack_worth_naming(const format::SiteRecord& site) const {
        constexpr uint64_t kLittle = 4 << 20;
        const bool is_memory = is_host_memory(site.resource);
        const bool is_minor = site.resource == Resource::host_memory ? site.peak < kLittle
                              : is_memory
                                  ? site.peak < kLittle && site.count_at_peak <= 16
                                  : site.resource != Resource::child_process && site.count_at_peak <= 2;
        if (!is_of_the_host(site.resource) || !is_minor) return site.stack;
        if (const std::optional<format::StackId> lines = python_part_of(site.stack)) return lines;
        return is_memory && site.peak < kLittle / 4 ? std::nullopt : std::optional(site.stack);
    }

    void add_site(const format::SiteRecord& record) {
        if (record.resource < Resource::device_memory || record.resource > Resource::graph ||
            record.acquired_count == 0)
            return;
        const std::optional<format::StackId> stack = stack_worth_naming(record);
        if (!stack) return;
        run_.sites.push_back({
            .resource = record.resource,
            .device = device(record.device),
            .stack = {process_, *stack},
            .live = record.live,
            .live_count = record.live_count,
            .acquired = record.acquired,
            .acquired_count = record.acquired_count,
            .peak = record.peak,
            .count_at_peak = record.count_at_peak,
            .rises = record.rises,
            .live_at_failure = record.live_at_failure,
            .count_at_failure = record.count_at_failure,
            .first = time(record.first),
            .last_rise = time(std::max(record.first, record.last_rise)),
            .first_step = record.first_step,
            .last_rise_step = std::max(record.first_step, record.last_rise_step),
            .last_step = record.last_step,
            .samples = samples_of(record),
            .emptied_by = {process_, python_part_of(record.emptied_by).value_or(format::StackId::none)},
        });
        if (is_of_the_host(record.resource)) return;
        uint64_t& steps = run_.processes[size_t(process_)].acquisitions;
        steps = std::max(steps, record.last_step);
    }

    const std::vector<read::ThreadEvent>& events() {
        if (!events_) events_ = image_.file.read_events();
        return *events_;
    }

    // The runtime's call has the driver's inside it.
    uint64_t memsets_after(format::Ticks since) {
        if (++shortages_ > kMostFailedCalls) return 0;
        return uint64_t(std::ranges::count_if(events(), [&](const read::ThreadEvent& entry) {
            const format::Event& event = entry.event;
            return event.time > since && event.phase() == format::Phase::returned && event.result == 0 &&
                   name_of(event.call()).starts_with("cuMemset");
        }));
    }

    void add_failure(const format::FailureRecord& record) {
        if (record.kind < FailureKind::out_of_memory || record.kind > FailureKind::after_fork) return;
        run_.failures.push_back({
            .kind = record.kind,
            .device = device(record.device),
            .call = name_of(record.call),
            .result = record.result,
            .tid = record.tid,
            .stack = {process_, record.stack},
            .time = time(record.time),
            .step = record.step,
            .count = record.count,
            .requested = record.requested,
            .allocated = record.allocated,
            .reserved = record.reserved,
            .later_successes = record.later_successes,
            .largest_later = record.largest_later,
            .origin_stack = {process_, record.origin_stack},
            .origin_pid = record.origin_pid,
            .origin_tid = record.origin_tid,
            .is_capped = record.is_capped != 0,
            .survived = record.survived,
            .later_memsets = record.kind == FailureKind::out_of_memory ? memsets_after(record.time) : 0,
        });
    }

    // If the last thing to succeed with its handle was a release. Some calls name none.
    std::optional<FailedCall::Release> release_before(const format::FailedCallRecord& failed) {
        if (failed.object <= format::kPerThreadStream ||
            (failed.flags & (format::kAcquiring | format::kWentOn)) != 0)
            return std::nullopt;
        const read::ThreadEvent* last = nullptr;
        for (const read::ThreadEvent& entry : events()) {
            const format::Event& event = entry.event;
            if (event.object == failed.object && event.phase() == format::Phase::returned &&
                event.result == 0 && event.time < failed.time &&
                (last == nullptr || event.time >= last->event.time))
                last = &entry;
        }
        const std::string call = last != nullptr ? name_of(last->event.call()) : "";
        if (call.find("Free") == call.npos && call.find("Destroy") == call.npos) return std::nullopt;
        return FailedCall::Release{call, last->tid, {process_, last->event.stack}};
    }

    void add_failed_call(const format::FailedCallRecord& record) {
        if (record.time == 0 || ++failed_calls_ > kMostFailedCalls) return;
        run_.failed_calls.push_back({name_of(record.call),
                                     record.result,
                                     record.tid,
                                     {process_, record.stack},
                                     time(record.time),
                                     record.count,
                                     record.flags,
                                     release_before(record)});
    }

    const read::Image& image_;
    ProcessId process_;
    const std::map<format::CallId, std::string>& call_names_;
    Run& run_;
    std::map<int, CardId> cards_;
    std::optional<std::vector<read::ThreadEvent>> events_;
    size_t failed_calls_ = 0;
    size_t shortages_ = 0;
};

}  // namespace

void add_resources(const read::Image& image, ProcessId process,
                   const std::map<format::CallId, std::string>& call_names, Run& run) {
    ResourceTranslator(image, process, call_names, run).translate();
}

}  // namespace gputrace
