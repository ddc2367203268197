#include "analyzer/monitor/recent_calls.h"

#include <algorithm>
#include <set>

#include "analyzer/model/build_run.h"

namespace gputrace::monitor {
namespace {

using read::SeenThread;

bool contains(std::string_view text, std::initializer_list<std::string_view> parts) {
    return std::ranges::any_of(
        parts, [&](std::string_view part) { return text.find(part) != std::string_view::npos; });
}

bool is_timed_lock(std::string_view call) {
    return call.ends_with("lock") && contains(call, {"_timed", "_clock"});
}

}  // namespace

// From the file as it is now: a thread may have moved to a larger ring.
RecentCalls::RecentCalls(const std::filesystem::path& file, const read::Image& image, format::Ticks since)
    : since_(since), clock_(image.clock) {
    const std::optional<read::ImageFile> later = read::ImageFile::load(file);
    if (!later) return;
    // A busy ring can be overwritten whole while it is read.
    for (int attempt = 0; attempt < 3; ++attempt)
        std::ranges::copy(later->read_events(), std::back_inserter(events_));
    names_ = call_names(image);
    gives_work_ = work_in(*later) != work_in(image.file);
}

// How many CUDA calls have done more than ask.
uint64_t RecentCalls::work_in(const read::ImageFile& file) {
    uint64_t calls = 0;
    file.call_counts.for_each([&](const format::CallCounts& counts) {
        const std::string& name = names_[counts.call];
        if ((name.starts_with("cu") || name.starts_with("nccl")) &&
            !contains(name, {"Query", "Get", "Synchronize"}))
            calls += counts.count;
    });
    return calls;
}

void RecentCalls::weigh(const Subject& subject, SeenThread& thread) {
    for (const read::ThreadEvent& entry : events_) {
        if (entry.tid != thread.tid || entry.event.time < since_ ||
            entry.event.phase() != format::Phase::returned)
            continue;
        const std::string& name = names_[entry.event.call()];
        const int32_t result = entry.event.result;
        const bool is_in_vain =
            name.starts_with("wait") || name.ends_with(".acquire")
                ? result == 0
                : result != 0 && (contains(name, {"try", "Query"}) || is_timed_lock(name));
        // Python tries each of its locks first, and waits by taking one.
        const bool is_inside_python =
            !subject.python_frames.empty() && (name == "sem_trywait" || thread.awaited == Awaited::futex);
        if (!is_in_vain || is_inside_python) continue;
        if (std::ranges::count(thread.retries, name) == 0) thread.retries.push_back(name);
        if (contains(name, {"lock", "Lock", "sem_"})) thread.retried_lock = entry.event.object;
    }
    const bool waits_out_time = thread.activity == Activity::spinning && subject.reads_clock() &&
                                !subject.is_yielding() && thread.retries.empty();
    if (gives_work_ || waits_out_time) thread.activity = Activity::computing;
    if (thread.activity == Activity::computing && !gives_work_ && subject.call.is_blocked() &&
        only_queries(thread))
        thread.activity = Activity::polling;
    // However the driver passes the time in one of these, it is waiting. A launch waits when the queue is
    // full.
    if (thread.activity == Activity::computing && waits_for_device(thread))
        thread.activity = subject.call.is_blocked() ? Activity::polling : Activity::spinning;
}

// It sleeps and asks again, with no time for work between. What changes is what its calls leave on the stack.
bool RecentCalls::only_queries(const SeenThread& thread) {
    constexpr double kOneTurn = 250e3;  // ns
    std::set<format::Ticks> times;
    for (const auto& [tid, event] : events_) {
        const std::string& name = names_[event.call()];
        if (tid != thread.tid || event.time < since_ || event.phase() != format::Phase::returned ||
            !name.starts_with("cu") || !name.ends_with("Query"))
            continue;
        if (event.result == 0) return false;
        // The runtime's call has the driver's inside it.
        if (!name.starts_with("cuda")) times.insert(event.time);
    }
    return times.size() > 1 && thread.cpu_share * double(clock_.duration(*times.rbegin() - *times.begin())) <
                                   kOneTurn * double(times.size() - 1);
}

bool RecentCalls::waits_for_device(const SeenThread& thread) {
    if (thread.record.empty()) return false;
    const format::ThreadRecord& record = thread.record[0];
    return std::any_of(record.waits, record.waits + std::min(record.wait_count, format::ThreadRecord::kWaits),
                       [&](const format::Wait& wait) {
                           return wait.kind == format::WaitKind::device &&
                                  contains(names_[wait.call],
                                           {"Synchronize", "Memcpy", "Memset", "Free", "Launch"});
                       });
}

}  // namespace gputrace::monitor
