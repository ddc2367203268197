#include "analyzer/monitor/recent_calls.h"

#include <algorithm>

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
    : since_(since) {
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
    constexpr double kLightWork = 0.15;
    bool is_refused_by_device = false;
    bool has_got_an_answer = false;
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
        if (name.starts_with("cu") && contains(name, {"Query"}))
            (result != 0 ? is_refused_by_device : has_got_an_answer) = true;
        // Python tries each of its locks first, and waits by taking one.
        const bool is_inside_python =
            !subject.python_frames.empty() && (name == "sem_trywait" || thread.awaited == Awaited::futex);
        if (is_in_vain && !is_inside_python && std::ranges::count(thread.retries, name) == 0)
            thread.retries.push_back(name);
    }
    const bool waits_out_time = thread.activity == Activity::spinning && subject.reads_clock() &&
                                !subject.is_yielding() && thread.retries.empty();
    if (gives_work_ || waits_out_time) thread.activity = Activity::computing;
    // It sleeps and asks again. What changes meanwhile is only what its calls leave on the stack.
    if (thread.activity == Activity::computing && !gives_work_ && is_refused_by_device &&
        !has_got_an_answer && subject.call.is_blocked() && thread.cpu_share < kLightWork)
        thread.activity = Activity::polling;
    // However the driver passes the time in one of these, it is waiting. A launch waits when the queue is
    // full.
    if (thread.activity == Activity::computing && waits_for_device(thread))
        thread.activity = subject.call.is_blocked() ? Activity::polling : Activity::spinning;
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
