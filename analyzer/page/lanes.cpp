// A lane for each process and thread, over the run's last moments.
#include <fmt/format.h>

#include <algorithm>
#include <set>

#include "analyzer/model/wording.h"
#include "analyzer/output/source.h"
#include "analyzer/page/sections.h"

namespace gputrace::page {
namespace {

using output::Span;

constexpr size_t kMostLanes = 64;
constexpr size_t kMostThreadsOfProcess = 8;  // besides those in the verdict
constexpr size_t kMostBars = 100;            // in a lane
constexpr size_t kCallsInWindow = 300;       // of the threads in the verdict

struct Lane {
    ThreadId thread;
    size_t alike = 0;
};

// Spans too small to tell apart, under the last one's name.
struct Bar {
    const Span* last;
    Time begin;
    size_t count;
};

const char* name_of(Span::Kind kind) {
    switch (kind) {
        case Span::Kind::wait: return "wait";
        case Span::Kind::cuda: return "cuda";
        case Span::Kind::spawn: return "spawn";
        case Span::Kind::call: break;
    }
    return "call";
}

class Lanes {
public:
    Lanes(const Subject& subject, const output::History& history)
        : run_(subject.run),
          cast_(subject.cast),
          stacks_(subject.stacks),
          history_(history),
          end_(output::end_of(run_)) {
        choose_window();
        choose_lanes();
    }

    Json json() const {
        Json rows = Json::array();
        size_t shown = 0;
        for (const Lane& lane : lanes_) {
            rows.push_back(json_of(lane));
            shown += 1 + lane.alike;
        }
        if (rows.empty()) return nullptr;
        return {{"begin", seconds(begin_)},
                {"end", seconds(end_)},
                {"rows", rows},
                {"omitted", run_.threads.size() - shown}};
    }

private:
    bool is_main(ThreadId id) const { return run_[run_[id].process].main_thread == id; }
    bool is_in_verdict(ThreadId id) const { return cast_.mark(id) != Mark::none; }

    // Long enough for the last calls of the threads that matter, and for the very last one of each.
    void choose_window() {
        std::vector<ThreadId> leads;
        for (size_t i = 0; i < run_.threads.size(); ++i) {
            if (is_in_verdict(ThreadId(i))) leads.push_back(ThreadId(i));
        }
        const auto root = run_[run_.root()].main_thread;
        if (leads.empty() && root) leads.push_back(*root);
        std::vector<Time> times;
        begin_ = end_;
        for (const ThreadId id : leads) {
            if (run_[id].sighting) begin_ = std::min(begin_, run_[id].sighting->since);
            const std::vector<Span>& spans = history_.spans(id);
            size_t taken = 0;
            // Locks that were free are too many to go by.
            for (auto span = spans.rbegin(); span != spans.rend() && taken < kCallsInWindow; ++span) {
                if (span->kind == Span::Kind::call) continue;
                if (taken++ == 0) begin_ = std::min(begin_, span->begin);
                times.push_back(span->begin);
            }
        }
        std::ranges::sort(times, std::greater());
        if (!times.empty()) begin_ = std::min(begin_, times[std::min(times.size(), kCallsInWindow) - 1]);
        if (times.empty()) begin_ = Time{};
        for (const std::vector<Span>& spans : history_.all_spans()) {
            for (const Span& span : spans) end_ = std::max(end_, span.end);
        }
        begin_ -= (std::max(times.empty() ? begin_ : times[0], begin_) - begin_) / 50;
        begin_ = std::max(begin_, Time{});
    }

    void choose_lanes() {
        const auto importance = [&](ThreadId id) {
            const Ending& ending = run_[run_[id].process].ending;
            return std::tuple(cast_.mark(id), is_main(id),
                              ending.kind == Ending::Kind::killed || ending.code != 0, !run_[id].ended,
                              ending.is_over() ? ending.time : Time::max());
        };
        std::vector<ThreadId> threads;
        for (size_t i = 0; i < run_.threads.size(); ++i) {
            const auto id = ThreadId(i);
            const bool is_replaced = run_[run_[id].process].replaced_by.has_value();
            if (is_in_verdict(id) || (!is_replaced && output::end_of(run_, id) >= begin_))
                threads.push_back(id);
        }
        std::ranges::stable_sort(threads, std::greater(), importance);

        std::map<std::tuple<ProcessId, Mark, StackRef, StackRef, bool>, size_t> alike;
        std::map<ProcessId, size_t> of_process;
        std::set<ThreadId> taken;
        const auto take = [&](ThreadId id) {
            if (taken.insert(id).second) lanes_.push_back({id});
        };
        for (const ThreadId id : threads) {
            const Thread& thread = run_[id];
            const bool can_fold = !is_main(id) && cast_.mark(id) != Mark::cause;
            const std::tuple key(thread.process, cast_.mark(id), thread.creation_stack,
                                 thread.wait ? thread.wait->lock.stack : StackRef{},
                                 thread.ended.has_value());
            if (can_fold && alike.contains(key)) {
                ++lanes_[alike[key]].alike;
                continue;
            }
            if (lanes_.size() >= kMostLanes ||
                (!is_in_verdict(id) && ++of_process[thread.process] > kMostThreadsOfProcess))
                continue;
            if (const auto main = run_[thread.process].main_thread) take(*main);
            take(id);
            if (can_fold) alike[key] = lanes_.size() - 1;
        }
        std::ranges::sort(lanes_, {}, [&](const Lane& lane) {
            return std::tuple(run_[lane.thread].process, !is_main(lane.thread), lane.thread);
        });
    }

    // As fine as fits. Forks and the last wait are never folded into anything.
    std::vector<Bar> bars_of(ThreadId id) const {
        std::vector<const Span*> spans;
        for (const Span& span : history_.spans(id)) {
            if (span.end >= begin_) spans.push_back(&span);
        }
        std::vector<Bar> bars;
        for (Time grain{};; grain = std::max<Time>(grain * 2, std::chrono::microseconds(1))) {
            bars.clear();
            std::map<Span::Kind, size_t> growing;
            for (const Span* span : spans) {
                const bool is_small = !span->is_unfinished() && span->kind != Span::Kind::spawn &&
                                      span->end - span->begin < grain;
                const auto open = growing.find(span->kind);
                if (is_small && open != growing.end() && span->begin - bars[open->second].last->end < grain) {
                    bars[open->second].last = span;
                    ++bars[open->second].count;
                    continue;
                }
                growing.erase(span->kind);
                if (is_small) growing[span->kind] = bars.size();
                bars.push_back({span, span->begin, 1});
            }
            if (bars.size() <= kMostBars || grain > end_ - begin_) break;
        }
        if (bars.size() > kMostBars) bars.erase(bars.begin(), bars.end() - kMostBars);
        return bars;
    }

    Json bar(const char* kind, Time begin, Time end, const std::string& label, const Stack& stack) const {
        return {{"kind", kind},
                {"begin", seconds(begin)},
                {"end", seconds(end)},
                {"label", output::shortened(label, 120)},
                {"stack", stacks_.add(stack)}};
    }

    Json json_of_bars(ThreadId id) const {
        const Thread& thread = run_[id];
        const bool is_busy = thread.sighting && (thread.sighting->activity == Activity::computing ||
                                                 thread.sighting->activity == Activity::spinning);
        Json list = Json::array();
        for (const Bar& entry : bars_of(id)) {
            const Span& span = *entry.last;
            Json& json = list.emplace_back(
                bar(span.is_unfinished() && is_busy && span.kind == Span::Kind::wait ? "busy"
                                                                                     : name_of(span.kind),
                    entry.begin, span.end,
                    span.is_unfinished() ? cast_.state(id) : history_.label_of(id, span), run_[span.stack]));
            if (entry.count > 1) json["count"] = entry.count;
            if (span.is_unfinished()) json["unfinished"] = true;
        }
        if (!thread.wait && thread.sighting) {
            const Time end = output::end_of(run_, id);
            list.emplace_back(bar(is_busy ? "busy" : "wait", std::min(thread.sighting->since, end), end,
                                  cast_.state(id), run_[thread.sighting->stack]))["unfinished"] = true;
        }
        for (const Compilation& compilation : run_.watch.compilations) {
            if (compilation.thread == id && compilation.is_over && compilation.seen >= begin_ &&
                list.size() < 2 * kMostBars)
                list.push_back(bar("busy", compilation.since, compilation.seen, "compiling PTX",
                                   run_[compilation.stack]));
        }
        const auto add_failure = [&](StackRef stack, int32_t tid, Time time, const std::string& label) {
            if (stack.process == thread.process && tid == thread.tid && time >= begin_ &&
                list.size() < 2 * kMostBars)
                list.push_back(bar("failure", time, time, label, run_[stack]));
        };
        for (const Failure& failure : run_.failures)
            add_failure(failure.stack, failure.tid, failure.time, failure.call + " failed");
        for (const Refusal& refusal : run_.faults.refusals)
            add_failure(refusal.stack, refusal.tid, refusal.time, refusal.call + " failed");
        for (const Exception& exception : run_.exceptions)
            add_failure(exception.stack, exception.tid, exception.time, "uncaught " + exception.type);
        const Ending& ending = run_[thread.process].ending;
        for (const Crash& crash : run_.faults.crashes)
            add_failure(crash.stack, crash.tid, crash.time, cast_.state(id));
        if (is_main(id) && ending.is_over() && ending.time >= begin_)
            list.push_back(bar(ending.kind == Ending::Kind::killed || ending.code != 0 ? "death" : "exit",
                               ending.time, ending.time, wording::ending(ending), Stack{}));
        return list;
    }

    Json json_of(const Lane& lane) const {
        const ThreadId id = lane.thread;
        const Thread& thread = run_[id];
        const Process& process = run_[thread.process];
        const std::optional<int> rank = cast_.rank(thread.process);
        std::string name =
            !is_main(id) ? fmt::format("{} {}", thread.name.empty() ? "thread" : thread.name, thread.tid)
            : rank       ? fmt::format("Rank {}, pid {}", *rank, process.pid)
                         : fmt::format("Process {}", process.pid);
        if (run_.profiling.owns(id) || run_.profiling.owns(thread.process))
            name = run_.profiling.name + ": " + name;
        if (lane.alike != 0) name += fmt::format(" +{}", lane.alike);

        Json exhibits =
            Json::array({stacks_.exhibit(cast_.name(id) + " " + cast_.state(id), cast_.stack(id))});
        const Stack& origin = run_[is_main(id) ? process.fork_stack : thread.creation_stack];
        if (!origin.frames.empty()) exhibits.push_back(stacks_.exhibit("It was started here", origin));
        const auto creator =
            std::ranges::find_if(lanes_, [&](const Lane& other) { return other.thread == thread.creator; });
        const std::vector<Span>& spans = history_.spans(id);
        const std::string deed = cast_.deed(id);
        // A ring that has wrapped says nothing of the time before its oldest event.
        const bool may_have_wrapped = run_.overwritten_events != 0 && spans.size() > kMostBars;
        return {
            {"name", name},
            {"title", cast_.name(id)},
            {"facts",
             is_main(id) ? fmt::format("On {}: {}", process.host, output::shortened(process.command, 300))
             : lane.alike != 0
                 ? fmt::format("It stands for {} more from the same place, in the same state.", lane.alike)
                 : ""},
            {"is_process", is_main(id)},
            {"is_gone", thread.ended || process.ending.is_over()},
            {"mark", page::name_of(cast_.mark(id))},
            {"state", output::shortened(deed.empty() ? cast_.state(id) : deed + "; " + cast_.state(id), 200)},
            {"begin", seconds(thread.created)},
            {"known_since", seconds(may_have_wrapped ? spans[0].begin : thread.created)},
            {"end", seconds(output::end_of(run_, id))},
            {"creator", creator != lanes_.end() ? Json(creator - lanes_.begin()) : Json()},
            {"exhibits", exhibits},
            {"bars", json_of_bars(id)}};
    }

    const Run& run_;
    const Cast& cast_;
    StackTable& stacks_;
    const output::History& history_;
    Time begin_{};
    Time end_;
    std::vector<Lane> lanes_;
};

}  // namespace

Json lanes(const Subject& subject, const output::History& history) { return Lanes(subject, history).json(); }

}  // namespace gputrace::page
