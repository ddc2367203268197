#include "analyzer/diagnoses/never_signalled.h"

#include <fmt/format.h>

#include <algorithm>

#include "analyzer/diagnoses/hangs.h"
#include "analyzer/model/meant_signals.h"
#include "analyzer/model/stack_kinds.h"
#include "analyzer/model/stop_signals.h"
#include "analyzer/model/wording.h"
#include "analyzer/symbols/source_code.h"

namespace gputrace {
namespace {

void blame_meant_signals(const Run& run, ThreadId waiter, const std::vector<Frame>& signals,
                         Finding& finding) {
    for (const Frame& frame : signals) {
        Party absent = party(run, waiter, "was to signal it here", {run[waiter].process});
        absent.who = "some thread";
        absent.stack = {{frame}};
        finding.blame(std::move(absent));
    }
}

// Nothing records who is to come to a std::barrier, but its members are mostly started together.
void blame_ended_member(const Run& run, ThreadId waiter, Finding& finding) {
    const Thread& own = run[waiter];
    if (!own.creator || !has_function(run[stack_now(own)], {"std::barrier<"})) return;
    const auto member = std::ranges::find_if(run.threads, [&](const Thread& other) {
        return other.ended && other.creator == own.creator && other.ended > own.created &&
               std::chrono::abs(other.created - own.created) < std::chrono::seconds(1) &&
               have_one_call_site(run[other.creation_stack], run[own.creation_stack]);
    });
    if (member == run.threads.end() || finding.advice == kUnevenMembersAdvice) return;
    finding.add_sentence(fmt::format("Thread {}, which was started with it, has ended.", member->tid));
    finding.advice = kUnevenMembersAdvice;
    finding.blame(
        creating_party(run, ThreadId(member - run.threads.begin()), "started a thread here that has ended"));
}

void blame_ended_helpers(const Run& run, const MainLine& line, ThreadId waiter, Finding& finding) {
    const auto is_stuck_helper = [&](const Thread& other) {
        return other.creator == waiter && other.sighting;
    };
    const bool is_for_promise = awaits_native_future(run[stack_now(run[waiter])]);
    if ((!is_for_promise && !awaits_ended_threads(run, line, waiter)) ||
        std::ranges::any_of(run.threads, is_stuck_helper))
        return;
    bool has_ended_helper = false;
    for (size_t i = 0; i < run.threads.size(); ++i) {
        if (run.threads[i].creator != waiter || !run.threads[i].ended || run.threads[i].joiner) continue;
        finding.blame(creating_party(run, ThreadId(i), "started a thread here that has ended"));
        has_ended_helper = true;
    }
    if (has_ended_helper && (is_for_promise || has_function(run[stack_now(run[waiter])], {"std::latch::"})))
        blame_meant_signals(
            run, waiter, lines_that_call(run, waiter, is_for_promise ? "set_value" : "count_down"), finding);
}

// Nothing records who has a promise, but it may have gone to a thread that the waiter has woken, such as one
// that gathers a batch.
void show_those_given_work(const Run& run, const MainLine& line, ThreadId waiter, Finding& finding) {
    if (!awaits_native_future(run[stack_now(run[waiter])])) return;
    for (const ThreadId id : line.crews().of(run[waiter].process)) {
        const std::vector<const Signal*> signals = line.signals_to(id);
        if (std::ranges::count(signals, waiter, &Signal::thread) == 0 ||
            !has_own_frames(run[stack_now(run[id])]))
            continue;
        Party worker = waiting_party(run, id);
        worker.role = "has had work from it, and " + worker.role;
        add_victim_unless_blamed(std::move(worker), finding);
    }
}

// By the line that makes a Process of its function.
bool runs_in_a_child(const Frame& signal) {
    return std::ranges::any_of(symbols::lines_if_source(signal.file), [&](const std::string& line) {
        return line.find("Process(") != line.npos &&
               symbols::has_any_word(symbols::statement(line), {signal.function});
    });
}

void note_signals_to_a_copy(const Run& run, ThreadId waiter, const std::vector<Frame>& signals,
                            Finding& finding) {
    const auto is_a_copy = [&](const Process& process) {
        return process.is_forked && process.parent == run[waiter].process;
    };
    if (!awaits_what_a_fork_copies(run, waiter) || signals.empty() ||
        !std::ranges::all_of(signals, runs_in_a_child) || std::ranges::none_of(run.processes, is_a_copy))
        return;
    finding.add_sentence(fmt::format(
        "It was to be signalled by {}, which runs in a forked process, on a copy.", signals[0].function));
    finding.advice = kCopyAdvice;
}

}  // namespace

// Nothing records who counts these down, or who was to give a first signal. Python has Ctrl-C to end such a
// wait.
bool awaits_ended_threads(const Run& run, const MainLine& line, ThreadId id) {
    const Stack& stack = run[stack_now(run[id])];
    const bool has_handler = line.may_await_stop_signal(id);
    const auto has_started = [&](auto is_it) {
        return std::ranges::any_of(run.threads,
                                   [&](const Thread& other) { return other.creator == id && is_it(other); });
    };
    if (has_function(stack, {"std::latch::", "std::barrier<"}))
        return has_started([&](const Thread& other) {
            return other.ended || !may_be_woken_by_a_handler(run[other.process]);
        });
    if (has_function(stack, {"std::__atomic_wait_address"}))
        return !has_handler && has_started([](const Thread& other) { return other.ended.has_value(); });
    return !has_handler && run[id].wait->kind == WaitKind::condition &&
           std::ranges::none_of(stack.frames, &Frame::is_python) && has_started([&](const Thread& other) {
               return other.ended && !other.joiner &&
                      run[id].wait->since - other.created < std::chrono::seconds(1);
           });
}

bool awaits_what_a_fork_copies(const Run& run, ThreadId id) {
    const std::string primitive = wording::python_primitive(run[stack_now(run[id])]);
    return primitive.starts_with("threading.") || primitive.starts_with("queue.");
}

void blame_those_who_never_signalled(const Run& run, const MainLine& line, ThreadId waiter,
                                     Finding& finding) {
    blame_ended_helpers(run, line, waiter, finding);
    blame_ended_member(run, waiter, finding);
    const std::vector<Frame> meant = signals_that_cannot_come(run, waiter);
    blame_meant_signals(run, waiter, meant, finding);
    note_signals_to_a_copy(run, waiter, meant, finding);
    show_those_given_work(run, line, waiter, finding);
}

}  // namespace gputrace
