#include "analyzer/page/cast.h"

#include <fmt/format.h>

#include <algorithm>

#include "analyzer/model/doings.h"
#include "analyzer/model/wording.h"

namespace gputrace::page {
namespace {

std::string activity_of(const Sighting& sighting) {
    switch (sighting.activity) {
        case Activity::blocked:
            return sighting.system_call.empty() ? "is blocked" : "is blocked in " + sighting.system_call;
        case Activity::polling: return "is polling";
        case Activity::spinning: return "is spinning";
        case Activity::stopped: return "is stopped";
        case Activity::computing: break;
    }
    return "is computing";
}

}  // namespace

const char* name_of(Mark mark) {
    return mark == Mark::cause ? "cause" : mark == Mark::victim ? "victim" : "";
}

Cast::Cast(const Run& run, const Findings& findings) : run_(run), marks_(run.threads.size()) {
    constexpr size_t kMostLeading = 3;
    for (size_t i = 0; i < run.threads.size(); ++i) by_tid_.emplace(run.threads[i].tid, ThreadId(i));
    for (const Rank& rank : run.ranks.all) {
        if (rank.process) ranks_[*rank.process] = rank.number;
    }
    for (const Dependency& dependency : run.dependencies) dependencies_[dependency.waiter] = &dependency;
    for (const Finding& finding : findings) {
        if (leading_.empty() || (finding.severity == Severity::error && leading_.size() < kMostLeading))
            leading_.push_back(&finding);
    }
    const auto mark_all = [&](const std::vector<Party>& parties, Mark mark) {
        for (const Party& party : parties) {
            // A call site's party stands for its process, not for a thread.
            if (party.bytes || party.count) continue;
            for (const ThreadId thread : threads_of(party)) {
                marks_[size_t(thread)] = std::max(marks_[size_t(thread)], mark);
                if (mark == Mark::cause) culprits_.emplace(thread, &party);
            }
        }
    };
    for (const Finding* finding : leading_) {
        if (finding->severity == Severity::note) continue;
        mark_all(finding->culprits, Mark::cause);
        mark_all(finding->victims, Mark::victim);
    }
}

// Ids repeat across hosts, execs and time, so the stack and the name decide between namesakes.
std::vector<ThreadId> Cast::threads_of(const Party& party) const {
    const std::string signature = party.stack.signature();
    std::vector<ThreadId> threads;
    const auto add = [&](int32_t tid) {
        const auto fit = [&](const std::pair<const int32_t, ThreadId>& entry) {
            const ThreadId id = entry.second;
            return std::tuple(tid == party.tid && run_[run_[id].process].pid == party.pid,
                              stack(id).signature() == signature, wording::thread(run_, id) == party.who, id);
        };
        const auto [first, last] = by_tid_.equal_range(tid);
        if (first != last) threads.push_back(std::ranges::max_element(first, last, {}, fit)->second);
    };
    add(party.tid);
    for (const int32_t tid : party.other_tids) add(tid);
    return threads;
}

std::optional<int> Cast::rank(ProcessId process) const {
    const auto found = ranks_.find(process);
    return found == ranks_.end() ? std::nullopt : std::optional(found->second);
}

std::string Cast::name(ThreadId thread) const {
    const std::string name = wording::thread(run_, thread);
    const std::optional<int> number = rank(run_[thread].process);
    return wording::capitalized(
        number && !name.starts_with("rank") ? fmt::format("rank {}, {}", *number, name) : name);
}

std::string Cast::state(ThreadId id) const {
    const Thread& thread = run_[id];
    const Ending& ending = run_[thread.process].ending;
    for (const Crash& crash : run_.faults.crashes) {
        if (crash.stack.process != thread.process || crash.tid != thread.tid || thread.ended) continue;
        return "crashed with " + wording::signal(crash.signal) +
               (crash.call.empty() ? "" : " in " + crash.call);
    }
    if (thread.ended && run_[thread.process].main_thread != id) return "ended";
    for (const Compilation& compilation : run_.watch.compilations) {
        if (compilation.thread == id && !compilation.is_over) return "is compiling PTX";
    }
    if (const auto found = dependencies_.find(id); found != dependencies_.end()) return found->second->why;
    if (thread.wait) return wording::wait(run_, thread);
    if (thread.sighting) return activity_of(*thread.sighting);
    return ending.is_over() ? wording::ending(ending) : "is in no recorded call";
}

std::string Cast::deed(ThreadId thread) const {
    const auto found = culprits_.find(thread);
    const bool is_past =
        found != culprits_.end() && found->second->stack.signature() != stack(thread).signature();
    return is_past ? found->second->role : "";
}

const Stack& Cast::stack(ThreadId id) const {
    static const Stack unknown;
    const Thread& thread = run_[id];
    for (const Crash& crash : run_.faults.crashes) {
        if (crash.stack.process == thread.process && crash.tid == thread.tid && !thread.ended)
            return run_[crash.stack];
    }
    return thread.wait || thread.sighting ? run_[stack_now(thread)] : unknown;
}

}  // namespace gputrace::page
