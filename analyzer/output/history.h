// What each thread did over time, as far back as its ring goes: for the page's lanes and for exports.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "analyzer/model/events.h"
#include "analyzer/model/run.h"

namespace gputrace::output {

// A call that took time, or an instant if it did not wait.
struct Span {
    enum class Kind { call, wait, cuda, spawn };
    Kind kind = Kind::call;
    Time begin{};
    Time end{};
    StackRef stack;
    const Event* event = nullptr;  // null for the wait in which the thread was when the trace ended

    bool is_unfinished() const { return event == nullptr; }
};

// One thread let another go on: by a release, a signal, its own end, or by starting it.
struct WakeUp {
    std::string cause;
    ThreadId from{};
    Time sent{};
    ThreadId to{};
    Time received{};
};

// The last that is known of it.
Time end_of(const Run& run);

// A process whose end nobody saw is taken to have lasted as long as the run.
Time end_of(const Run& run, ProcessId process);
Time end_of(const Run& run, ThreadId thread);

class History {
public:
    // Both must outlive it.
    History(const Run& run, const std::vector<Event>& events);

    // By beginning. One that begins inside another also ends inside it.
    const std::vector<Span>& spans(ThreadId thread) const { return spans_[size_t(thread)]; }

    const std::vector<std::vector<Span>>& all_spans() const { return spans_; }

    // "pthread_mutex_lock"
    const std::string& call_of(ThreadId thread, const Span& span) const;

    // The same, and what it was about: "pthread_mutex_lock cache_lock". Slow, as it looks names up.
    std::string label_of(ThreadId thread, const Span& span) const;

    std::vector<WakeUp> wake_ups() const;

private:
    const LockUse* lock_of(const Event& event) const;
    void add_releases(std::vector<WakeUp>& found) const;
    void add_starts_and_ends(std::vector<WakeUp>& found) const;

    const Run& run_;
    std::vector<std::vector<Span>> spans_;
    std::map<std::pair<ProcessId, uint64_t>, const LockUse*> locks_;  // by address
};

}  // namespace gputrace::output
