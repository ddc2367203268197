#include "analyzer/compare/side.h"

#include <fmt/format.h>

#include <algorithm>

#include "analyzer/diagnoses/diagnoses.h"
#include "analyzer/model/growth.h"
#include "analyzer/model/wording.h"

namespace gputrace::compare {
namespace {

std::string base_name(const std::string& path) { return path.substr(path.rfind('/') + 1); }

std::string key_of(const Frame& frame) {
    if (frame.is_python) return frame.function + " " + base_name(frame.file);
    // Without what a compiler adds to its copies of a function: ".cold", " [clone .isra.0]".
    if (!frame.function.empty())
        return frame.function.substr(0, std::min(frame.function.find(" [clone"), frame.function.find('.')));
    if (frame.module.empty()) return "generated code";
    // An offset changes with every version of a library, and is all that the job's own stripped code has.
    const std::string module = Library{frame.module, 0, ""}.name();
    return frame.is_in_library() ? module : fmt::format("{}+{}", module, frame.offset);
}

class SideBuilder {
public:
    SideBuilder(const Run& run, const Part& part) : run_(run), part_(part) {}

    Side build(const Details& details) {
        describe();
        add_findings();
        add_libraries(details);
        for (const CallSite& site : details.calls) add_calls(site);
        side_.is_of_older_recorder =
            std::ranges::none_of(details.libraries, [](const auto& entry) { return entry.second.size != 0; });
        for (const Contention& totals : run_.contention) add_lock_waits(totals);
        for (const Site& site : run_.sites) add_peak(site);
        for (const CallSequence& sequence : details.sequences) add_thread(sequence);
        return std::move(side_);
    }

private:
    bool is_compared(StackRef stack) const {
        return part_.processes.contains(stack.process) && !run_.profiling.owns(run_[stack]);
    }
    std::string key(StackRef stack) const { return site_key(run_[stack], run_.profiling); }

    void describe() {
        const Process& first = run_[run_.last_image(part_.first)];
        side_.path = run_.folders.empty() ? run_.id : run_.folders.front();
        side_.part = part_.name;
        side_.command = first.command;
        side_.profiler = run_.profiling.name;
        side_.ending = part_.name.empty() ? run_.ending() : first.ending;
        side_.duration = std::max(first.ending.time - run_[part_.first].started, Time{});
        for (const ProcessId process : part_.processes) {
            for (const auto& [name, value] : run_[process].environment) side_.variables[name].insert(value);
        }
        for (const Site& site : run_.sites) {
            if (site.device && part_.processes.contains(site.stack.process) &&
                !run_[site.device->card].name.empty())
                side_.devices.insert(run_[site.device->card].name);
        }
    }

    void add_findings() {
        side_.findings = verdict(run_);
        if (part_.name.empty()) return;
        std::set<int32_t> pids;
        for (const ProcessId process : part_.processes) pids.insert(run_[process].pid);
        const auto is_here = [&](const Party& party) { return pids.contains(party.pid); };
        std::erase_if(side_.findings, [&](const Finding& finding) {
            return std::ranges::none_of(finding.culprits.empty() ? finding.victims : finding.culprits,
                                        is_here);
        });
    }

    void add_libraries(const Details& details) {
        std::set<ProcessId> sources = part_.processes;
        for (ProcessId at = part_.first; run_[at].is_forked && run_[at].parent;)
            sources.insert(at = *run_[at].parent);
        std::set<Library> distinct;
        for (const auto& [process, library] : details.libraries) {
            if (sources.contains(process)) distinct.insert(library);
        }
        side_.libraries.assign(distinct.begin(), distinct.end());
    }

    void add_calls(const CallSite& site) {
        if (!is_compared(site.stack)) return;
        AtSite<CallTotals>& sum = side_.calls[{site.call, key(site.stack)}];
        add_to(sum.amount, site.totals);
        if (sum.stack == nullptr) sum.stack = &run_[site.stack];
    }

    void add_lock_waits(const Contention& totals) {
        if (!is_compared(totals.lock.stack) || totals.lock.kind == LockKind::gil) return;
        AtSite<Time>& sum = side_.lock_waits[{totals.lock.kind, key(totals.lock.stack)}];
        sum.amount = std::min(sum.amount + totals.waited, Time::max() / 2);
        if (sum.stack == nullptr) sum.stack = &run_[totals.lock.stack];
    }

    void add_peak(const Site& site) {
        // How many run at once is up to the scheduler, and their creation is counted with the calls.
        if (!is_compared(site.stack) || site.resource == Resource::thread ||
            site.resource == Resource::child_process || is_coarsely_sampled(run_, site))
            return;
        // Likewise which processes overlap, so it is the most that one of them held.
        const std::pair at(site.resource, key(site.stack));
        AtSite<uint64_t>& most = side_.peaks[at];
        most.amount = std::max(most.amount, peaks_by_process_[{site.stack.process, at}] += site.peak);
        if (most.stack == nullptr) most.stack = &run_[site.stack];
    }

    std::optional<ThreadCalls::Step> step_of(const std::string& call, StackRef stack, int32_t result) const {
        if (!is_compared(stack)) return std::nullopt;
        return ThreadCalls::Step{call, key(stack), result, &run_[stack]};
    }

    void add_thread(const CallSequence& sequence) {
        if (!part_.processes.contains(sequence.process) ||
            (sequence.thread && run_.profiling.owns(*sequence.thread)))
            return;
        ThreadCalls& calls = side_.threads.emplace_back();
        calls.sequence = &sequence;
        for (const CallSequence::Step& step : sequence.steps)
            calls.steps.push_back(step_of(step.call, step.stack.value_or(StackRef{}), step.result));
        calls.is_main = sequence.tid == run_[sequence.process].pid;
        calls.name = sequence.thread ? wording::thread(run_, *sequence.thread)
                                     : fmt::format("thread {}", sequence.tid);
        const auto rank = std::ranges::find(run_.ranks.all, std::optional(sequence.process), &Rank::process);
        if (part_.name.empty() && rank != run_.ranks.all.end()) {
            calls.role = fmt::format("rank {}\n", rank->number);
            calls.name += fmt::format(" of rank {}", rank->number);
        }
        if (!sequence.thread) return;
        const Thread& thread = run_[*sequence.thread];
        calls.role += calls.is_main ? "main" : key(thread.creation_stack);
        if (thread.wait && thread.wait->kind == WaitKind::device)
            calls.unfinished = step_of(thread.wait->call, thread.wait->lock.stack, 0);
    }

    const Run& run_;
    const Part& part_;
    Side side_;
    std::map<std::pair<ProcessId, std::pair<Resource, std::string>>, uint64_t> peaks_by_process_;
};

}  // namespace

std::string site_key(const Stack& stack, const Profiling& profiling) {
    const auto is_own = [&](const Frame& frame) { return !frame.is_in_library() && !profiling.owns(frame); };
    const bool has_own = std::ranges::any_of(stack.frames, is_own);
    const bool has_python = std::ranges::any_of(stack.frames, &Frame::is_python);
    std::string key;
    std::string previous;
    for (const Frame& frame : stack.frames) {
        if (has_own ? !is_own(frame) : profiling.owns(frame) || (has_python && !frame.is_python)) continue;
        // The depth of a recursion is no other site.
        const std::string name = key_of(frame);
        if (name != previous) key += name + "\n";
        previous = name;
    }
    return key;
}

Side side_of(const Run& run, const Details& details, const Part& part) {
    return SideBuilder(run, part).build(details);
}

Side side_of(const profiles::Profile& profile) {
    Side side;
    side.path = profile.path;
    side.command = profile.command;
    side.profile = &profile;
    side.duration = profile.duration;
    side.blind_spots = profile.blind_spots();
    for (const auto& [function, totals] : profile.calls) side.calls[{function, ""}].amount = totals;
    for (const CallSequence& sequence : profile.sequences) {
        ThreadCalls& calls = side.threads.emplace_back();
        calls.sequence = &sequence;
        calls.name = fmt::format("thread {}", uint32_t(sequence.tid));
        for (const CallSequence::Step& step : sequence.steps)
            calls.steps.emplace_back(ThreadCalls::Step{step.call, "", step.result, nullptr});
    }
    return side;
}

}  // namespace gputrace::compare
