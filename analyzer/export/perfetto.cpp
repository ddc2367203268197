// Perfetto's TrackEvent format: calls as slices, wake-ups as flows, and what is held as counters.
#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "analyzer/export/export.h"
#include "analyzer/export/protobuf.h"
#include "analyzer/model/timelines.h"
#include "analyzer/model/wording.h"
#include "analyzer/output/history.h"
#include "analyzer/output/progress.h"
#include "analyzer/output/source.h"
#include "analyzer/output/text.h"
#include "analyzer/output/views.h"

namespace gputrace::exports {
namespace {

using output::printable;
using output::Span;

// Field numbers of perfetto_trace.proto, a namespace for each message.
namespace trace {
constexpr unsigned kPacket = 1;
}
namespace packet {
constexpr unsigned kTimestamp = 8, kSequence = 10, kEvent = 11, kInterned = 12, kFlags = 13, kTrack = 60;
constexpr uint64_t kStateCleared = 1, kNeedsState = 2;
}  // namespace packet
namespace track {
constexpr unsigned kUuid = 1, kName = 2, kProcess = 3, kThread = 4, kParent = 5, kCounter = 8;
}
namespace process {
constexpr unsigned kPid = 1, kName = 6;
}
namespace thread {
constexpr unsigned kPid = 1, kTid = 2, kName = 5;
}
namespace counter {
constexpr unsigned kUnit = 3;
constexpr uint64_t kCount = 2, kBytes = 3;
}  // namespace counter
namespace event {
constexpr unsigned kAnnotation = 4, kType = 9, kTrack = 11, kCategory = 22, kName = 23, kValue = 30,
                   kFlow = 47, kFlowEnd = 48;
constexpr uint64_t kBegin = 1, kEnd = 2, kInstant = 3, kCounter = 4;
}  // namespace event
namespace annotation {
constexpr unsigned kInteger = 4, kText = 6, kName = 10, kInternedText = 17;
}
namespace interned {
constexpr unsigned kAnnotationText = 29, kId = 1, kText = 2;
}

constexpr size_t kMostSiteCounters = 5;  // of one resource in one process
// Perfetto has one space of ids, so each further host's are moved up by this, which is above any pid.
constexpr uint64_t kHostStride = 10'000'000;
constexpr uint64_t kMostHosts = 214;

const char* category_of(Span::Kind kind) {
    return kind == Span::Kind::wait    ? "wait"
           : kind == Span::Kind::cuda  ? "cuda"
           : kind == Span::Kind::spawn ? "spawn"
                                       : "call";
}

std::string text_of(const Stack& stack) {
    std::string text;
    for (const Frame& frame : stack.frames)
        text += printable(frame.name() + "  " + output::location_of(frame)) + "\n";
    return text;
}

Message annotated(const char* name) { return Message().text(annotation::kName, name); }

class Writer {
public:
    Writer(std::ostream& stream, const Run& run, const std::vector<Event>& events)
        : stream_(stream), run_(run), history_(run, events) {
        write(Message().number(packet::kFlags, packet::kStateCleared));
    }

    void add_threads() {
        output::Progress progress("Exporting threads", run_.threads.size());
        for (size_t i = 0; i < run_.threads.size(); ++i) {
            add_spans(ThreadId(i));
            progress.advance();
        }
        for (const Process& process : run_.processes) {
            if (process.main_thread && process.ending.is_over())
                write(process.ending.time, named(event::kInstant, track_of(*process.main_thread), "process",
                                                 wording::ending(process.ending)));
        }
    }

    // Between instants, since an arrow to the wait's own slice would point back to where that began.
    void add_flows() {
        uint64_t flow = 0;
        for (const output::WakeUp& wake : history_.wake_ups()) {
            write(wake.sent, named(event::kInstant, track_of(wake.from), "wake-up",
                                   fmt::format("wakes {}", run_[wake.to].tid))
                                 .fixed64(event::kFlow, ++flow));
            write(wake.received,
                  named(event::kInstant, track_of(wake.to), "wake-up", "woken by " + wake.cause)
                      .fixed64(event::kFlowEnd, flow));
        }
    }

    void add_counters() {
        const std::vector<Timeline> timelines = timelines_of(run_);
        std::map<std::tuple<ProcessId, Resource, std::optional<Device>>, std::vector<const Site*>> groups;
        for (const Timeline& timeline : timelines)
            groups[{timeline.site.stack.process, timeline.site.resource, timeline.site.device}].push_back(
                &timeline.site);
        for (const auto& [key, sites] : groups) {
            const Site& first = *sites[0];
            const std::string name =
                terms_for(first.resource).noun +
                (first.device ? fmt::format(" on device {}", first.device->ordinal) : "");
            add_counter(name, sites);
            for (size_t i = 0; i < std::min(sites.size(), kMostSiteCounters) && sites.size() > 1; ++i)
                add_counter(name + ": " + wording::place_past_helpers(run_, sites[i]->stack), {sites[i]});
        }
        for (size_t i = 0; i < run_.processes.size(); ++i) {
            add_usage(ProcessId(i), "resident memory", true, &Usage::resident);
            add_usage(ProcessId(i), "open descriptors", false, &Usage::descriptors);
        }
    }

    // At the end, since a finding is about the whole run.
    void add_findings(const Findings& findings) {
        if (findings.empty()) return;
        const uint64_t uuid = add_track(Message().text(track::kName, "gputrace findings"));
        for (const Finding& finding : findings) {
            Message instant = named(event::kInstant, uuid, "finding",
                                    fmt::format("{}: {}", output::name_of(finding.severity), finding.kind));
            instant.message(event::kAnnotation,
                            annotated("summary").text(annotation::kText, printable(finding.summary)));
            instant.message(event::kAnnotation,
                            annotated("advice").text(annotation::kText, printable(finding.advice)));
            write(output::end_of(run_), instant);
        }
    }

private:
    void write(Message contents) {
        stream_ << Message().message(trace::kPacket, contents.number(packet::kSequence, 1)).bytes();
    }

    void write(Time time, const Message& contents) {
        Message outer;
        outer.number(packet::kTimestamp, uint64_t(std::max(time, Time{}).count()))
            .number(packet::kFlags, packet::kNeedsState);
        if (!unsent_.bytes().empty()) outer.message(packet::kInterned, std::exchange(unsent_, {}));
        write(outer.message(packet::kEvent, contents));
    }

    static Message on_track(uint64_t type, uint64_t uuid) {
        return Message().number(event::kType, type).number(event::kTrack, uuid);
    }

    static Message named(uint64_t type, uint64_t uuid, const char* category, const std::string& name) {
        return on_track(type, uuid).text(event::kCategory, category).text(event::kName, printable(name));
    }

    uint64_t add_track(Message descriptor) {
        write(Message().message(packet::kTrack, descriptor.number(track::kUuid, ++tracks_)));
        return tracks_;
    }

    uint64_t id_on_host(ProcessId id, int32_t number) {
        const uint64_t host = hosts_.emplace(run_[id].host, hosts_.size()).first->second;
        return host % kMostHosts * kHostStride + uint64_t(number);
    }

    // One for all the images of a process.
    uint64_t track_of(ProcessId image) {
        const ProcessId id = run_.last_image(image);
        if (const auto known = of_process_.find(id); known != of_process_.end()) return known->second;
        const auto rank = std::ranges::find(run_.ranks.all, std::optional(id), &Rank::process);
        const std::string name =
            (rank != run_.ranks.all.end() ? fmt::format("rank {}: ", rank->number) : "") +
            (run_[id].host != run_.processes[0].host ? run_[id].host + ": " : "") + run_[id].command;
        return of_process_[id] = add_track(
                   Message().message(track::kProcess, Message()
                                                          .number(process::kPid, id_on_host(id, run_[id].pid))
                                                          .text(process::kName, printable(name))));
    }

    uint64_t track_of(ThreadId id) {
        const Thread& own = run_[id];
        const std::pair key(track_of(own.process), own.tid);
        if (const auto known = of_thread_.find(key); known != of_thread_.end()) return known->second;
        const std::string name = own.tid == run_[own.process].pid ? "main"
                                 : own.name.empty()               ? "thread"
                                                                  : own.name;
        return of_thread_[key] = add_track(Message().message(
                   track::kThread, Message()
                                       .number(thread::kPid, id_on_host(own.process, run_[own.process].pid))
                                       .number(thread::kTid, id_on_host(own.process, own.tid))
                                       .text(thread::kName, printable(name))));
    }

    Message stack_annotation(StackRef stack) {
        const auto [entry, is_new] = stack_ids_.emplace(stack, stack_ids_.size() + 1);
        if (is_new)
            unsent_.message(
                interned::kAnnotationText,
                Message().number(interned::kId, entry->second).text(interned::kText, text_of(run_[stack])));
        return annotated("stack").number(annotation::kInternedText, entry->second);
    }

    void add_spans(ThreadId id) {
        const uint64_t uuid = track_of(id);
        std::vector<Time> open;
        const auto close_until = [&](Time time) {
            for (; !open.empty() && open.back() <= time; open.pop_back())
                write(open.back(), on_track(event::kEnd, uuid));
        };
        for (const Span& span : history_.spans(id)) {
            close_until(span.begin);
            const bool lasts = span.end > span.begin;
            Message begin = named(lasts ? event::kBegin : event::kInstant, uuid, category_of(span.kind),
                                  history_.call_of(id, span));
            const auto add = [&](const Message& value) { begin.message(event::kAnnotation, value); };
            add(stack_annotation(span.stack));
            if (span.is_unfinished())
                add(annotated("unfinished").text(annotation::kText, printable(history_.label_of(id, span))));
            if (const Event* call = span.event) {
                add(annotated("object").text(annotation::kText, fmt::format("{:#x}", call->object)));
                if (call->result)
                    add(annotated("result").number(annotation::kInteger, uint64_t(int64_t(*call->result))));
                if (call->detail == format::Detail::bytes)
                    add(annotated("bytes").number(annotation::kInteger, call->amount));
            }
            write(span.begin, begin);
            if (lasts) open.push_back(span.end);
        }
        close_until(Time::max());
    }

    uint64_t add_counter_track(ProcessId id, const std::string& name, bool is_in_bytes) {
        return add_track(
            Message()
                .number(track::kParent, track_of(id))
                .text(track::kName, printable(name))
                .message(track::kCounter,
                         Message().number(counter::kUnit, is_in_bytes ? counter::kBytes : counter::kCount)));
    }

    void add_counter(const std::string& name, const std::vector<const Site*>& sites) {
        const uint64_t uuid =
            add_counter_track(sites[0]->stack.process, name, is_measured_in_bytes(sites[0]->resource));
        // A fall wraps around, and the sum wraps back.
        std::map<Time, uint64_t> changes;
        for (const Site* site : sites) {
            uint64_t level = 0;
            for (const Sample& sample : site->samples)
                changes[sample.time] += sample.level - std::exchange(level, sample.level);
        }
        uint64_t total = 0;
        for (const auto& [time, change] : changes)
            write(time, on_track(event::kCounter, uuid).number(event::kValue, total += change));
    }

    void add_usage(ProcessId id, const char* name, bool is_in_bytes, uint64_t Usage::*field) {
        if (run_[id].usage.empty()) return;
        const uint64_t uuid = add_counter_track(id, name, is_in_bytes);
        for (const Usage& usage : run_[id].usage)
            write(usage.time, on_track(event::kCounter, uuid).number(event::kValue, usage.*field));
    }

    std::ostream& stream_;
    const Run& run_;
    output::History history_;
    uint64_t tracks_ = 0;
    std::map<std::string, uint64_t> hosts_;
    std::map<ProcessId, uint64_t> of_process_;
    std::map<std::pair<uint64_t, int32_t>, uint64_t> of_thread_;
    std::map<StackRef, uint64_t> stack_ids_;
    Message unsent_;  // stacks that the next event is the first to use
};

}  // namespace

void write_perfetto(std::ostream& stream, const Run& run, const Findings& findings,
                    const std::vector<Event>& events) {
    Writer writer(stream, run, events);
    writer.add_threads();
    writer.add_flows();
    writer.add_counters();
    writer.add_findings(findings);
}

}  // namespace gputrace::exports
