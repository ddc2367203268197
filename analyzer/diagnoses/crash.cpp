// A process was ended by the signal of a fault, or by abort.
#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <set>
#include <sstream>

#include "analyzer/diagnoses/aftermath.h"
#include "analyzer/diagnoses/crash_causes.h"
#include "analyzer/diagnoses/hangs.h"
#include "analyzer/model/rank_activity.h"
#include "analyzer/model/stack_kinds.h"
#include "analyzer/model/wording.h"

namespace gputrace {
namespace {

bool is_crash(const Ending& ending) {
    return ending.kind == Ending::Kind::killed &&
           std::ranges::count(std::array{SIGSEGV, SIGBUS, SIGABRT, SIGFPE, SIGILL}, ending.code) != 0;
}

bool was_exiting(const Run& run, const Crash& crash) {
    return crash.has(format::kExiting) || passes_through(run[crash.stack], {"__run_exit_handlers", "exit"});
}

// A library's thread does what it was asked, and has none of the program's frames to show for it.
void show_main_thread(const Run& run, const Crash& crash, Finding& finding) {
    if (finding.culprits.size() != 1 || has_own_frames(run[crash.stack]) ||
        !has_own_frames(run[crash.main_wait]))
        return;
    Party waiter = party(run, run[crash.stack.process].pid, "was waiting here meanwhile", crash.main_wait);
    if (collective_call(waiter.stack).empty()) return finding.add_victim(std::move(waiter));
    finding.blame_first(std::move(waiter));
    if (crash.message.find("op.preamble.length") != std::string::npos)
        finding.advice =
            "gloo got a message of another size than this call expects. All ranks must make the same "
            "collective calls in the same order, with equal shapes: look for one under a branch that depends "
            "on the rank.";
}

void blame_unmapping(const Run& run, const Unmapping& gone, Finding& finding) {
    finding.blame(party(run, gone.tid, "had taken that memory away here, with " + gone.call, gone.stack));
    if (gone.origin.id == format::StackId::none) return;
    // Which of its threads is not on record.
    Party mapper = party(run, run[gone.origin.process].pid, "had mapped it here", gone.origin);
    mapper.who = fmt::format("process {}", mapper.pid);
    finding.blame(std::move(mapper));
}

// Up to the first call that repeats.
void blame_start_of_recursion(const Run& run, const Crash& crash, Finding& finding) {
    Party starter = party(run, crash.tid, "began the recursion here", crash.outer_stack);
    std::vector<Frame>& frames = starter.stack.frames;
    std::set<std::string> seen;
    const auto repeat = std::find_if(frames.rbegin(), frames.rend(), [&](const Frame& frame) {
        return !frame.is_in_library() && !seen.insert(frame.name()).second;
    });
    frames.erase(frames.begin(), repeat.base());
    const bool is_python = std::ranges::any_of(run[crash.stack].frames, &Frame::is_python);
    if (!is_python && has_own_frames(starter.stack)) finding.blame(std::move(starter));
}

// Unless the crash's own stack still shows that.
void blame_thrower(const Run& run, const Crash& crash, Finding& finding) {
    const Stack& thrown = run[crash.throw_stack];
    const Stack& crashed = run[crash.stack];
    if (!is_for_its_exception(run, crash) && !crash.has(format::kUnwinding)) return;
    if (!has_own_frames(thrown) || have_one_call_site(thrown, crashed) ||
        (passes_through(crashed, {"__cxa_throw"}) && crash.throwing_tid == crash.tid))
        return;
    Party thrower = party(run, crash.throwing_tid, "had thrown that exception here", crash.throw_stack);
    std::vector<Frame>& frames = thrower.stack.frames;
    frames.erase(frames.begin(), std::ranges::find_if_not(frames, is_in_language_runtime));
    finding.add_sentence(fmt::format("It was thrown in {}.", wording::place(thrower.stack)));
    finding.blame_first(std::move(thrower));
}

void blame_user_of_stream(const Run& run, const Crash& crash, Finding& finding) {
    for (const Hold& hold : run.holds) {
        if (hold.process == crash.stack.process && hold.lock.address == crash.last_object)
            finding.blame_first(party(run, hold.tid, "was using that stream here", hold.lock.stack));
    }
}

// Up to the library that asked for the GIL.
void drop_the_unwinding(Stack& stack) {
    const auto asker = std::ranges::find_if(stack.frames, [](const Frame& frame) {
        return !native_library_of(frame).empty() && !native_library_of(frame).starts_with("libgcc_s");
    });
    if (asker != stack.frames.end()) stack.frames.erase(stack.frames.begin(), asker);
}

// Between a Python program's lines, these are only the interpreter's and its libraries' own.
bool are_last_calls_noise(const Run& run, const Crash& crash) {
    return std::ranges::any_of(run[crash.stack].frames, &Frame::is_python) &&
           std::ranges::all_of(crash.last_calls, [](const std::string& call) {
               return call.starts_with("sem_") || call.starts_with("pthread_") ||
                      call.starts_with("threading.");
           });
}

// Its signal, and its message without the words that have numbers, as pids and addresses do.
std::string fault_of(const Crash& crash) {
    std::string fault = wording::signal(crash.signal);
    std::istringstream words(crash.message);
    for (std::string word; words >> word;) {
        if (word.find_first_of("0123456789") == std::string::npos) fault += " " + word;
    }
    return fault;
}

// Workers that meet one fault at one line do so at different instructions, and after different calls.
void add_or_merge_crash(Findings& findings, Finding crash) {
    Party& crasher = crash.culprits[0];
    const auto like = std::ranges::find_if(findings, [&](const Finding& other) {
        return other.severity == crash.severity && other.advice == crash.advice &&
               have_same_own_frames(other.culprits[0].stack, crasher.stack);
    });
    if (like == findings.end() || crash.culprits.size() != 1) return add_or_merge(findings, std::move(crash));
    crasher.role = like->culprits[0].role;
    like->blame(std::move(crasher));
    for (Party& victim : crash.victims) like->add_victim(std::move(victim));
}

Finding explain(const Run& run, const Crash& crash, Severity severity) {
    Cause cause = cause_of(run, crash);
    std::string role = "crashed here";
    if (!crash.last_calls.empty() && !are_last_calls_noise(run, crash))
        role += fmt::format(", after calling {}", fmt::join(crash.last_calls, ", "));
    Party crasher = party(run, crash.tid, role, crash.stack);
    if (is_for_the_end_of_a_daemon(run, crash)) drop_the_unwinding(crasher.stack);
    std::string phase;
    const bool is_another_exiting = crash.exiting_tid != 0 && crash.exiting_tid != crash.tid;
    if (is_another_exiting) {
        phase = fmt::format(", while thread {} was running the exit handlers", crash.exiting_tid);
        cause.advice =
            "Stop and join this thread before the process exits: static objects are destroyed under it.";
    } else if (is_for_lock_of_a_stream(run, crash) || is_for_the_end_of_a_daemon(run, crash)) {
        phase = ", while Python was shutting down for exit";
    } else if (was_exiting(run, crash) || crash.has(format::kFinalizingPython)) {
        phase = was_exiting(run, crash) ? ", while running the exit handlers"
                                        : ", while Python was shutting down for exit";
        cause.advice +=
            " The work was done by then: what this code uses, CUDA included, may have been destroyed first.";
    }
    if (crash.has(format::kHandlerExited)) phase += ", and its handler exited";
    Finding finding{"crash",
                    severity,
                    fmt::format("{} crashed with {} in {}{}{}: {}", wording::capitalized(crasher.who),
                                wording::signal(crash.signal), place_of_crash(crasher.stack),
                                crash.call.empty() ? "" : ", inside " + crash.call, phase, cause.words),
                    cause.advice,
                    {},
                    {}};
    wording::end_sentence(finding.summary);
    finding.blame(std::move(crasher));
    if (crash.unmapping) blame_unmapping(run, *crash.unmapping, finding);
    blame_start_of_recursion(run, crash, finding);
    if (is_for_lock_of_a_stream(run, crash)) blame_user_of_stream(run, crash, finding);
    if (const auto thread = run.thread_with(crash.stack.process, crash.tid, crash.time);
        thread && run[*thread].creator && is_for_the_end_of_a_daemon(run, crash))
        finding.blame_first(creating_party(run, *thread, "started that thread here"));
    if (is_another_exiting && crash.exit_stack.id != format::StackId::none)
        finding.blame(party(run, crash.exiting_tid, "called exit here", crash.exit_stack));
    show_main_thread(run, crash, finding);
    blame_thrower(run, crash, finding);
    return finding;
}

// By abort, an uncaught C++ exception, or the use of memory that it had not got.
bool only_reports_gpu_error(const Evidence& evidence, const Crash& crash) {
    constexpr std::chrono::seconds kAtOnce{2};
    const Run& run = evidence.run;
    return std::ranges::any_of(run.failures, [&](const Failure& failure) {
        const auto tells_it = [&](const Finding& finding) {
            return finding.severity == Severity::error &&
                   std::ranges::any_of(finding.victims, [&](const Party& victim) {
                       return victim.stack.signature() == run[failure.stack].signature();
                   });
        };
        // A future hands on the exception of a thread that has ended with it, whenever it is asked.
        const auto is_handed_on = [&] {
            const std::optional<ThreadId> failed =
                run.thread_with(failure.stack.process, failure.tid, failure.time);
            return failed && run[*failed].ended && *run[*failed].ended - failure.time < kAtOnce &&
                   is_in_native_task(run[failure.stack]) &&
                   passes_through(run[crash.stack], {"std::rethrow_exception"});
        };
        return failure.stack.process == crash.stack.process &&
               ((failure.tid == crash.tid && crash.time - failure.time < kAtOnce) || is_handed_on()) &&
               (crash.signal == SIGABRT || crash.is_near_null()) &&
               std::ranges::any_of(evidence.earlier, tells_it);
    });
}

Finding explain_unrecorded(const Process& process, Severity severity) {
    return {"crash",
            severity,
            fmt::format("Process {} crashed with {}.", process.pid, wording::signal(process.ending.code)),
            "No stack was recorded: the signal was blocked, or its handler had no stack to run on. `gputrace "
            "events --last 20` shows the last recorded calls.",
            {},
            {}};
}

}  // namespace

Findings find_crash(const Evidence& evidence) {
    const Run& run = evidence.run;
    // A child's crash has not broken a job that went on to succeed.
    const Severity severity = run.ending().is_clean() ? Severity::warning : Severity::error;
    std::set<ProcessId> explained;
    for (const Exhaustion& exhaustion : exhaustions_of(run)) {
        if (aftermath_of(run, exhaustion).crash != nullptr) explained.insert(exhaustion.process);
    }
    std::vector<std::pair<std::string, Findings>> by_fault;
    for (const Crash& crash : run.faults.crashes) {
        if (!explained.insert(crash.stack.process).second) continue;
        const bool is_echo = is_after_fatal_exception(run, crash) || only_reports_gpu_error(evidence, crash);
        const std::string fault = fault_of(crash);
        const auto known = std::ranges::find(by_fault, fault, &std::pair<std::string, Findings>::first);
        Findings& alike =
            known != by_fault.end() ? known->second : by_fault.emplace_back(fault, Findings()).second;
        add_or_merge_crash(alike, explain(run, crash, is_echo ? Severity::note : severity));
    }
    Findings findings;
    for (auto& [fault, alike] : by_fault) std::ranges::move(alike, std::back_inserter(findings));
    for (size_t i = 0; i < run.processes.size(); ++i) {
        if (is_crash(run.processes[i].ending) && !explained.contains(ProcessId(i)))
            findings.push_back(explain_unrecorded(run.processes[i], severity));
    }
    return findings;
}

}  // namespace gputrace
