#include "analyzer/model/events.h"

#include <algorithm>

#include "analyzer/model/build_run.h"

namespace gputrace {
namespace {

void add_events(const read::Image& image, ProcessId process, std::vector<Event>& events) {
    std::map<format::CallId, std::string> names = call_names(image);
    // Calls that were entered and have not returned, as indexes in `events`.
    std::map<std::tuple<int32_t, format::CallId, format::StackId>, size_t> open;
    for (const auto& [tid, record] : image.file.read_events()) {
        const std::string& name = names[record.call()];
        Event event{Time(image.clock.time(record.time)),
                    tid,
                    name.empty() ? "unknown" : name,
                    record.object,
                    {process, record.stack},
                    std::nullopt,
                    std::nullopt,
                    record.detail(),
                    record.amount()};
        const std::tuple key(tid, record.call(), record.stack);
        if (record.phase() == format::Phase::entered) {
            open[key] = events.size();
            events.push_back(std::move(event));
        } else if (record.phase() == format::Phase::returned) {
            event.result = record.result;
            const auto entered = open.extract(key);
            if (entered) event.duration = std::max(event.time - events[entered.mapped()].time, Time{});
            (entered ? events[entered.mapped()] : events.emplace_back()) = std::move(event);
        }
    }
}

}  // namespace

std::vector<Event> read_events(const read::Recording& recording) {
    std::vector<Event> events;
    for (size_t i = 0; i < recording.images.size(); ++i)
        add_events(recording.images[i], ProcessId(i), events);
    std::ranges::stable_sort(events, {}, &Event::time);
    return events;
}

}  // namespace gputrace
