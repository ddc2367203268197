// A CUDA call failed, and that was the last that its thread did: a check exited, aborted or threw, or there
// was none and the program used what it had not got. Errors with findings of their own are not among these.
#include <fmt/format.h>

#include <algorithm>
#include <csignal>
#include <set>

#include "analyzer/diagnoses/first_failure.h"
#include "analyzer/diagnoses/holdings.h"
#include "analyzer/model/cuda_errors.h"
#include "analyzer/model/stack_kinds.h"
#include "analyzer/model/wording.h"

namespace gputrace {
namespace {

using namespace std::chrono_literals;

using FailedCalls = std::vector<const FailedCall*>;

// Programs ask whether there is a GPU, and can do without.
bool may_be_a_probe(const FailedCall& failed) {
    return failed.call == "cuInit" || cuda_errors::means_no_gpu(failed.result);
}

// What was not acquired is missed later, and one error spoils the rest of a graph capture.
bool spoils_later_calls(const FailedCall& failed) {
    return failed.has(format::kAcquiring) || cuda_errors::is_about_capture(failed.result);
}

// Earliest first, from the one that may have caused the others.
FailedCalls last_of(const Run& run, ProcessId process, Time end) {
    FailedCalls calls;
    for (const FailedCall& failed : run.failed_calls) {
        if (failed.stack.process == process && !failed.has(format::kWentOn) && failed.time <= end &&
            end - failed.time < (may_be_a_probe(failed) ? 250ms : 2s) && has_own_frames(run[failed.stack]))
            calls.push_back(&failed);
    }
    std::ranges::stable_sort(calls, {}, &FailedCall::time);
    // Releases that fail afterwards are only the clean-up, and so is a listing of the devices.
    while (calls.size() > 1 && !spoils_later_calls(*calls[0]) && !calls[1]->has(format::kReleasing) &&
           calls[1]->result != cuda_errors::kInvalidDevice && calls[1]->result != calls[0]->result)
        calls.erase(calls.begin());
    return calls;
}

FailedCalls behind_exit(const Run& run, ProcessId process) {
    const Ending& ending = run[process].ending;
    if (!has_failed(ending) || was_told_to_stop(ending) || exception_that_ended(run, process) != nullptr)
        return {};
    FailedCalls calls = last_of(run, process, ending.time);
    // A reset has taken everything along, and destructors then fail to release it.
    const bool has_reset = run.calls.contains("cudaDeviceReset");
    std::erase_if(calls, [&](const FailedCall* failed) {
        return is_exiting(run[failed->stack]) ||
               (has_reset && failed->has(format::kReleasing) && !failed->release);
    });
    return calls;
}

FailedCalls behind_crash(const Run& run, const Crash& crash) {
    FailedCalls calls = last_of(run, crash.stack.process, crash.time);
    std::erase_if(calls, [&](const FailedCall* failed) {
        // A future carries an exception to another thread.
        if (crash.signal == SIGABRT) return failed->tid != crash.tid && crash.exception.empty();
        return !crash.is_near_null() || !failed->has(format::kAcquiring);
    });
    return calls;
}

// Not the call that raised it, which its traceback shows.
FailedCalls behind_exception(const Run& run, const Exception& exception) {
    if (!tells_of_a_cuda_error(exception)) return {};
    FailedCalls calls = last_of(run, exception.stack.process, exception.time);
    const auto is_shown = [&](const FailedCall* failed) {
        const Frame* line = run[failed->stack].call_site();
        return std::ranges::any_of(run[exception.stack].frames, [&](const Frame& frame) {
            return line != nullptr && frame.file == line->file && frame.line == line->line;
        });
    };
    return calls.empty() || is_shown(calls[0]) ? FailedCalls{} : calls;
}

FailedCalls behind_end(const Run& run, ProcessId process) {
    if (const Exception* exception = exception_that_ended(run, process))
        return behind_exception(run, *exception);
    const auto crash =
        std::ranges::find(run.faults.crashes, process, [](const Crash& one) { return one.stack.process; });
    return crash != run.faults.crashes.end() ? behind_crash(run, *crash) : behind_exit(run, process);
}

std::string error_of(const FailedCall& failed) {
    return failed.has(format::kOfLibrary) ? fmt::format("status {}", failed.result)
                                          : cuda_errors::describe(failed.result);
}

std::string account_of(const Run& run, const FailedCall& failed) {
    std::string text = fmt::format("{} in {} had failed with {}", failed.call,
                                   wording::place(run[failed.stack]), error_of(failed));
    if (failed.release)
        text += fmt::format(", on what {} had released", wording::place(run[failed.release->stack]));
    return text;
}

// Empty if the error says no more than the place does.
std::string_view advice_for(const FailedCall& failed) {
    if (failed.release) return "Release it once, after its last use, and clear the variable that holds it.";
    return failed.has(format::kOfLibrary) ? "" : cuda_errors::advice(failed.result);
}

void blame_calls(const Run& run, const FailedCalls& calls, Finding& finding) {
    const FailedCall& first = *calls[0];
    if (first.release)
        finding.blame_first(party(run, first.release->tid, "had called " + first.release->call + " here",
                                  first.release->stack));
    finding.blame_first(
        party(run, first.tid, fmt::format("got {} from {}", error_of(first), first.call), first.stack));
    if (calls.size() > 1)
        finding.add_victim(
            party(run, calls.back()->tid, "then failed in " + calls.back()->call, calls.back()->stack));
    if (const std::string_view advice = advice_for(first); !advice.empty()) finding.advice = advice;
}

// What had piled up when the host had no more to pin.
void blame_pinned_memory(const Run& run, const std::vector<Timeline>& timelines, const FailedCall& failed,
                         Finding& finding) {
    const auto leak = std::ranges::find_if(timelines, [&](const Timeline& timeline) {
        return timeline.is_growing && timeline.site.resource == Resource::pinned_memory &&
               timeline.site.stack.process == failed.stack.process;
    });
    if (failed.has(format::kOfLibrary) || failed.result != cuda_errors::kNoMemory || leak == timelines.end())
        return;
    const Site& site = leak->site;
    const std::string extent = extent_of(run, site, site.live, site.live_count, failed.time);
    finding.add_sentence(fmt::format("By then {} held {}, and was still growing.",
                                     wording::place_past_helpers(run, site.stack), extent));
    finding.advice = leak_advice(site.resource);
    finding.add_victim(finding.culprits[0]);
    finding.culprits[0] = holder_party(run, site, "held " + extent, site.live, site.live_count);
}

bool is_about_an_end(const Finding& finding) {
    return finding.kind == "crash" || finding.kind == "uncaught-exception" || finding.kind == "worker-died" ||
           finding.kind == "lock-holder-exited" || finding.kind == "rank-absent";
}

void add_call_behind_end(const Run& run, const std::vector<Timeline>& timelines, Finding& finding) {
    for (const Party& culprit : finding.culprits) {
        const FailedCalls calls = culprit.process ? behind_end(run, *culprit.process) : FailedCalls{};
        if (calls.empty()) continue;
        finding.add_sentence(fmt::format("Just before{}, {}.",
                                         finding.kind == "crash" || finding.kind == "uncaught-exception"
                                             ? ""
                                             : fmt::format(" process {} ended", culprit.pid),
                                         account_of(run, *calls[0])));
        // A check that aborts is on the line of its call.
        if (have_one_call_site(culprit.stack, run[calls[0]->stack])) {
            finding.add_victim(culprit);
            finding.culprits.erase(finding.culprits.begin() + (&culprit - finding.culprits.data()));
        }
        blame_calls(run, calls, finding);
        return blame_pinned_memory(run, timelines, *calls[0], finding);
    }
}

// It does not leak for want of a release, if that fails every time.
void add_failing_release(const Run& run, Finding& finding) {
    constexpr uint64_t kFew = 4;
    const Party holder = finding.culprits[0];
    const auto failing = std::ranges::find_if(run.failed_calls, [&](const FailedCall& failed) {
        const bool is_of_memory = failed.call.find("Free") != std::string::npos;
        return failed.has(format::kReleasing) && failed.stack.process == holder.process && holder.count &&
               is_of_memory == (finding.kind != "handle-leak") && !is_exiting(run[failed.stack]) &&
               failed.count >= std::max(kFew, *holder.count / 2);
    });
    if (failing == run.failed_calls.end()) return;
    finding.add_sentence(fmt::format("Meanwhile {}, {}.", account_of(run, *failing),
                                     wording::counted(failing->count, "time")));
    finding.advice =
        "Check that call's result. Give it what the allocation returned, with the function that matches, and "
        "not from a stream's callback.";
    finding.blame(
        party(run, failing->tid,
              fmt::format("failed in {} {}", failing->call, wording::counted(failing->count, "time")),
              failing->stack));
}

}  // namespace

Findings find_failed_calls(const Evidence& evidence) {
    const Run& run = evidence.run;
    if (is_alarming(evidence.earlier)) return {};
    std::set<ProcessId> processes;
    for (const FailedCall& failed : run.failed_calls) processes.insert(failed.stack.process);
    Findings findings;
    for (const ProcessId process : processes) {
        const FailedCalls calls = behind_exit(run, process);
        if (calls.empty()) continue;
        Finding finding{
            "cuda-call-failed",
            has_failed_the_job(run, process) ? Severity::error : Severity::note,
            fmt::format("Process {} {} just after {}.", run[process].pid,
                        wording::ending(run[process].ending), account_of(run, *calls[0])),
            "Check that call's arguments. The program has probably said more on its standard error.",
            {},
            {}};
        blame_calls(run, calls, finding);
        blame_pinned_memory(run, evidence.timelines, *calls[0], finding);
        add_or_merge(findings, std::move(finding));
    }
    return findings;
}

void add_failed_calls(const Run& run, const std::vector<Timeline>& timelines, Findings& findings) {
    for (Finding& finding : findings) {
        if (finding.severity == Severity::note || finding.culprits.empty()) continue;
        if (is_about_an_end(finding)) add_call_behind_end(run, timelines, finding);
        if (finding.kind == "out-of-memory" || finding.kind == "device-memory-leak" ||
            finding.kind == "pinned-memory-leak" || finding.kind == "handle-leak")
            add_failing_release(run, finding);
    }
}

}  // namespace gputrace
