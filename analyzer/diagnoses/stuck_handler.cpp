// A crash that looks like a hang: the signal's handler waits for ever, or returns to the same fault.
#include <fmt/format.h>

#include <algorithm>
#include <csignal>

#include "analyzer/diagnoses/crash_causes.h"
#include "analyzer/diagnoses/hangs.h"
#include "analyzer/model/stack_kinds.h"
#include "analyzer/model/wording.h"

namespace gputrace {
namespace {

// Garbage collectors park their threads, and pagers fetch memory, by protecting a page or leaving it out of
// its file. An abort from outside, or from another signal's handler, is a watchdog's, and so follows whatever
// went wrong.
bool is_a_crash(const Evidence& evidence, ThreadId id, const HandledFault& fault) {
    const Run& run = evidence.run;
    if (fault.code <= 0)
        return fault.signal == SIGABRT && fault.sender == run[run[id].process].pid &&
               !has_function(fault.stack, {"__restore_rt"});
    if (fault.repeats) return true;
    return fault.signal == SIGBUS ? !evidence.line.has_helper(id)
                                  : fault.signal != SIGSEGV || fault.code != SEGV_ACCERR;
}

// The handler was only slow.
bool has_died_of_it(const Run& run, ProcessId process) {
    return std::ranges::any_of(run.faults.crashes,
                               [&](const Crash& crash) { return crash.stack.process == process; });
}

// Only an abort is recorded before its handler runs, with what libc said.
Crash crash_behind(const Run& run, const Thread& thread, const HandledFault& fault) {
    for (const Crash& abort : run.faults.held_aborts) {
        if (abort.stack.process == thread.process && abort.tid == thread.tid && fault.signal == SIGABRT)
            return abort;
    }
    Crash crash;
    crash.signal = fault.signal;
    crash.code = fault.code;
    crash.address = fault.address;
    crash.sender = fault.sender;
    crash.stack = {thread.process};
    return crash;
}

Finding explain(const Evidence& evidence, ThreadId id, const HandledFault& fault) {
    const Run& run = evidence.run;
    const Crash crash = crash_behind(run, run[id], fault);
    const Cause cause = cause_of(run, crash);
    Party crasher = party(run, id, "crashed here", crash.stack);
    crasher.stack = fault.stack;
    Finding finding{"crash",
                    Severity::error,
                    fmt::format("{} crashed with {} in {}: {}.", wording::capitalized(crasher.who),
                                wording::signal(fault.signal), place_of_crash(fault.stack), cause.words),
                    cause.advice,
                    {},
                    {}};
    finding.blame(std::move(crasher));
    if (fault.repeats) {
        finding.add_sentence(
            "Its handler has kept the process alive, by returning to the same fault each time.");
        finding.advice +=
            std::ranges::any_of(fault.stack.frames, &Frame::is_python)
                ? " Use faulthandler for this signal: a handler written in Python never gets to run."
                : " A handler that cannot mend a fault must end the process.";
        for (const ThreadId victim : evidence.line.behind(id)) finding.add_victim(waiting_party(run, victim));
    } else {
        finding.add_sentence(
            fmt::format("Its handler has kept the process alive: it {}.", wording::wait(run, run[id])));
        add_victims(run, evidence.line, id, finding);
    }
    // A watchdog's thread aborts because of a hang, which is still to be explained.
    finding.accounts_for_stall =
        fault.signal != SIGABRT || std::ranges::count(evidence.line.threads(), id) != 0;
    return finding;
}

}  // namespace

Findings find_stuck_handlers(const Evidence& evidence) {
    const Run& run = evidence.run;
    Findings findings;
    for (size_t i = 0; i < run.threads.size(); ++i) {
        const Thread& thread = run.threads[i];
        if (!is_seen_stuck(thread) || thread.sighting->faults.empty()) continue;
        const HandledFault& fault = thread.sighting->faults[0];
        if (is_a_crash(evidence, ThreadId(i), fault) && !has_died_of_it(run, thread.process))
            add_or_merge(findings, explain(evidence, ThreadId(i), fault));
    }
    return findings;
}

}  // namespace gputrace
