#include "analyzer/model/launches.h"

#include <algorithm>
#include <map>
#include <set>
#include <tuple>

namespace gputrace {
namespace {

using format::LaunchKind;
using format::LaunchRecord;

// What a synchronize of that kind would have to name, to cover the record.
auto scope_of(const LaunchRecord& record, LaunchKind kind) {
    const uint64_t stream =
        kind == LaunchKind::device_settled ? 0 : std::max(record.stream, format::kLegacyStream);
    const int owner = stream == format::kPerThreadStream  ? record.tid
                      : stream > format::kPerThreadStream ? record.destroyed_streams
                                                          : 0;
    return std::tuple(kind, record.device, record.context, stream, owner);
}

}  // namespace

std::vector<std::pair<LaunchRecord, bool>> last_launches(const read::ImageFile& file) {
    std::vector<std::pair<LaunchRecord, bool>> launches;
    // What a new context has finished says nothing of the launches before a sticky error.
    std::vector<format::Ticks> errors;
    file.failures.for_each([&](const format::FailureRecord& failure) {
        if (failure.kind == format::FailureKind::sticky_error) errors.push_back(failure.time);
    });
    std::ranges::sort(errors);
    const auto key_of = [&](const LaunchRecord& record, LaunchKind kind) {
        return std::pair(std::ranges::lower_bound(errors, record.time) - errors.begin(),
                         scope_of(record, kind));
    };
    std::map<decltype(key_of({}, {})), format::Ticks> settled;
    file.launches.for_each([&](const LaunchRecord& record) {
        if (record.time == 0) return;
        if (record.kind == LaunchKind::launch || record.kind == LaunchKind::first_launch)
            return launches.push_back({record, false});
        format::Ticks& time = settled[key_of(record, record.kind)];
        time = std::max(time, record.time);
    });
    for (auto& [launch, is_over] : launches) {
        is_over = launch.kind == LaunchKind::first_launch ||
                  launch.time < std::max(settled[key_of(launch, LaunchKind::stream_settled)],
                                         settled[key_of(launch, LaunchKind::device_settled)]);
    }
    std::ranges::stable_sort(launches, {}, [](const auto& launch) { return launch.first.time; });
    return launches;
}

std::span<const Launch> launches_between(const Run& run, ProcessId process, Time from, Time to) {
    const auto after = [&](Time time) {
        return std::ranges::upper_bound(run.launches, std::pair(process, time), {}, [](const Launch& launch) {
            return std::pair(launch.stack.process, launch.time);
        });
    };
    return {after(from), std::max(after(from), after(to))};
}

std::vector<const Launch*> launches_before(const Run& run, ProcessId process, std::optional<int> ordinal,
                                           Time time) {
    Time last_error = Time::min();
    for (const Failure& failure : run.failures) {
        if (failure.kind == FailureKind::sticky_error && failure.stack.process == process &&
            failure.time < time && !launches_between(run, process, failure.time, time).empty())
            last_error = std::max(last_error, failure.time);
    }
    std::vector<const Launch*> launches;
    for (const Launch& launch : launches_between(run, process, last_error, time)) {
        const bool is_elsewhere = launch.device && ordinal && launch.device->ordinal != ordinal;
        if (!launch.is_over && !is_elsewhere) launches.push_back(&launch);
    }
    std::ranges::stable_sort(launches, std::greater(), &Launch::time);
    return launches;
}

std::vector<const Launch*> one_for_each_place(const Run& run, const std::vector<const Launch*>& launches) {
    std::set<std::string> places;
    std::vector<const Launch*> kept;
    for (const Launch* launch : launches) {
        Stack own = run[launch->stack];
        std::erase_if(own.frames, [](const Frame& frame) { return frame.is_in_library(); });
        if (places.insert(own.signature()).second) kept.push_back(launch);
    }
    return kept;
}

size_t launches_done_since(const Run& run, const Failure& failure, Time to) {
    return size_t(std::ranges::count_if(
        launches_between(run, failure.stack.process, failure.time, to), [&](const Launch& launch) {
            return launch.is_over && (!failure.device || launch.device == failure.device);
        }));
}

bool has_launched_since(const Run& run, ThreadId thread, Time time) {
    return std::ranges::count(launches_between(run, run[thread].process, time), run[thread].tid,
                              &Launch::tid) != 0;
}

}  // namespace gputrace
