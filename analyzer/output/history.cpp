#include "analyzer/output/history.h"

#include <algorithm>
#include <array>

#include "analyzer/model/wording.h"

namespace gputrace::output {
namespace {

Span::Kind kind_of(const Event& event) {
    const std::string& call = event.call;
    if (call.starts_with("cu") || call.starts_with("nccl")) return Span::Kind::cuda;
    if (call.ends_with("fork") || call.starts_with("posix_spawn") || call.starts_with("exec") ||
        call == "pthread_create" || call == "thrd_create")
        return Span::Kind::spawn;
    return event.duration ? Span::Kind::wait : Span::Kind::call;
}

// Python's acquire returns whether it did.
bool has_succeeded(const Event& event) { return event.result == (event.call.ends_with(".acquire") ? 1 : 0); }

bool is_release(const Event& event) {
    const auto ends_call = [&](const char* ending) { return event.call.ends_with(ending); };
    return event.result == 0 &&
           std::ranges::any_of(std::array{"_unlock", "_post", "_signal", "_broadcast", ".release"},
                               ends_call);
}

// Always an earlier one, so that following it ends even in a damaged trace.
std::optional<ProcessId> forked_from(const Run& run, ProcessId process) {
    return run[process].is_forked && run[process].parent < process ? run[process].parent : std::nullopt;
}

// Spans that cross come from a call that was left by a jump, or from a damaged trace.
void nest(std::vector<Span>& spans) {
    std::ranges::stable_sort(spans, {}, [](const Span& span) { return std::pair(span.begin, -span.end); });
    std::vector<Time> open;
    for (Span& span : spans) {
        while (!open.empty() && open.back() <= span.begin) open.pop_back();
        if (!open.empty()) span.end = std::min(span.end, open.back());
        open.push_back(span.end);
    }
}

}  // namespace

Time end_of(const Run& run) {
    Time last{};
    // A job that hangs records nothing more, but the monitor goes on seeing it.
    for (const Process& process : run.processes) {
        last = std::max(last, process.ending.time);
        if (!process.ending.is_over() && !process.usage.empty())
            last = std::max(last, process.usage.back().time);
    }
    return run.ending().is_over() ? last : std::max(last, run.watch.seen.value_or(last));
}

Time end_of(const Run& run, ProcessId process) {
    const Ending& ending = run[process].ending;
    return std::max(run[process].started, ending.is_over() ? ending.time : end_of(run));
}

Time end_of(const Run& run, ThreadId thread) {
    return std::max(run[thread].created,
                    run[thread].ended ? *run[thread].ended : end_of(run, run[thread].process));
}

History::History(const Run& run, const std::vector<Event>& events) : run_(run), spans_(run.threads.size()) {
    // In a long job the kernel uses ids again.
    std::map<std::pair<ProcessId, int32_t>, std::vector<ThreadId>> by_tid;
    const auto know = [&](const LockUse& lock) {
        if (lock.address == 0) return;
        locks_[{lock.stack.process, lock.address}] = &lock;
        // Whoever made a shared lock and forked may only ever release it, and so have no record of it.
        for (auto ancestor = forked_from(run, lock.stack.process); ancestor && lock.id.is_shared();
             ancestor = forked_from(run, *ancestor))
            locks_.emplace(std::pair(*ancestor, lock.address), &lock);
    };
    for (size_t i = 0; i < run.threads.size(); ++i) {
        const Thread& thread = run.threads[i];
        by_tid[{thread.process, thread.tid}].push_back(ThreadId(i));
        if (!thread.wait) continue;
        const Wait& wait = *thread.wait;
        if (wait.kind == WaitKind::lock) know(wait.lock);
        spans_[i].push_back({wait.kind == WaitKind::device ? Span::Kind::cuda : Span::Kind::wait, wait.since,
                             std::max(wait.since, end_of(run, ThreadId(i))), wait.lock.stack, nullptr});
    }
    for (const Contention& contention : run.contention) know(contention.lock);
    for (const Hold& hold : run.holds) know(hold.lock);

    for (const Event& event : events) {
        const auto found = by_tid.find({event.stack.process, event.tid});
        if (found == by_tid.end()) continue;
        ThreadId id = found->second[0];
        for (const ThreadId later : found->second) {
            if (run[later].created <= event.time && run[later].created > run[id].created) id = later;
        }
        const std::optional<Wait>& wait = run[id].wait;
        if (!event.result && wait && wait->call == event.call && event.time >= wait->since) continue;
        spans_[size_t(id)].push_back(
            {kind_of(event), event.time - event.duration.value_or(Time{}), event.time, event.stack, &event});
    }
    for (std::vector<Span>& spans : spans_) nest(spans);
}

const LockUse* History::lock_of(const Event& event) const {
    const auto found = locks_.find({event.stack.process, event.object});
    return found == locks_.end() ? nullptr : found->second;
}

const std::string& History::call_of(ThreadId thread, const Span& span) const {
    return span.event != nullptr ? span.event->call : run_[thread].wait->call;
}

std::string History::label_of(ThreadId thread, const Span& span) const {
    if (span.event == nullptr) return wording::wait(run_, run_[thread]);
    const Event& event = *span.event;
    if (event.detail == format::Detail::bytes) return event.call + " " + wording::bytes(event.amount);
    const bool is_about_child = event.detail == format::Detail::wait_status || event.call.ends_with("fork") ||
                                event.call.starts_with("posix_spawn");
    if (is_about_child && event.object != 0) return event.call + " " + std::to_string(event.object);
    const LockUse* lock = span.kind == Span::Kind::wait ? lock_of(event) : nullptr;
    return lock != nullptr ? event.call + " " + wording::lock_name(run_, *lock) : event.call;
}

// A wait that succeeded was ended by the last release of its object while it lasted.
void History::add_releases(std::vector<WakeUp>& found) const {
    // The same lock in every process that shares it. A child that only posts has its parent's.
    const auto identity = [&](const Event& event) {
        for (std::optional<ProcessId> process = event.stack.process; process;
             process = forked_from(run_, *process)) {
            const auto known = locks_.find({*process, event.object});
            if (known != locks_.end() && known->second->id.is_shared()) return known->second->id;
        }
        return LockId{LockId::Basis::address, event.stack.process, event.object};
    };
    struct Release {
        ThreadId thread;
        const Event* event;
    };
    // The trace need not say that a semaphore is shared. If no post in its own process ended a wait, one at
    // the same address across a fork did.
    const auto in_family = [&](const Event& event) {
        ProcessId first = event.stack.process;
        while (const auto parent = forked_from(run_, first)) first = *parent;
        return LockId{LockId::Basis::lifetime, first, event.object};
    };
    std::map<LockId, std::multimap<Time, Release>> releases;
    for (size_t i = 0; i < spans_.size(); ++i) {
        for (const Span& span : spans_[i]) {
            if (span.event == nullptr || !is_release(*span.event)) continue;
            const Release release{ThreadId(i), span.event};
            releases[identity(*span.event)].emplace(span.begin, release);
            if (span.event->call == "sem_post") releases[in_family(*span.event)].emplace(span.begin, release);
        }
    }
    const auto add_waker = [&](ThreadId waiter, const Span& span, const LockId& lock) {
        const auto of_lock = releases.find(lock);
        if (of_lock == releases.end()) return false;
        auto last = of_lock->second.upper_bound(span.end);
        if (last == of_lock->second.begin()) return false;
        const auto& [time, release] = *--last;
        if (time < span.begin || release.thread == waiter) return false;
        found.push_back({release.event->call, release.thread, time, waiter, span.end});
        return true;
    };
    for (size_t i = 0; i < spans_.size(); ++i) {
        for (const Span& span : spans_[i]) {
            if (span.kind != Span::Kind::wait || span.event == nullptr || !has_succeeded(*span.event))
                continue;
            if (!add_waker(ThreadId(i), span, identity(*span.event)) && span.event->call.starts_with("sem_"))
                add_waker(ThreadId(i), span, in_family(*span.event));
        }
    }
}

void History::add_starts_and_ends(std::vector<WakeUp>& found) const {
    std::map<std::pair<ProcessId, uint64_t>, ProcessId> children;
    for (size_t i = 0; i < run_.processes.size(); ++i) {
        const Process& process = run_.processes[i];
        if (process.parent && process.main_thread && !process.replaced_by && process.ending.is_over())
            children[{run_.last_image(*process.parent), process.pid}] = ProcessId(i);
    }
    for (size_t i = 0; i < run_.threads.size(); ++i) {
        const auto id = ThreadId(i);
        const Thread& thread = run_[id];
        if (thread.creator) found.push_back({"start", *thread.creator, thread.created, id, thread.created});
        if (thread.joiner && thread.ended)
            found.push_back(
                {"exit", id, std::min(*thread.ended, thread.joined), *thread.joiner, thread.joined});
        for (const Span& span : spans_[i]) {
            if (span.event == nullptr || span.event->detail != format::Detail::wait_status) continue;
            const auto child = children.find({run_.last_image(thread.process), span.event->object});
            if (child == children.end()) continue;
            const Process& ended = run_[child->second];
            found.push_back(
                {"exit", *ended.main_thread, std::min(ended.ending.time, span.end), id, span.end});
        }
    }
}

std::vector<WakeUp> History::wake_ups() const {
    std::vector<WakeUp> found;
    add_releases(found);
    add_starts_and_ends(found);
    return found;
}

}  // namespace gputrace::output
