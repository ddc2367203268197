// A process was ended by the signal of a fault, or by abort.
#include <cxxabi.h>
#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <memory>
#include <set>

#include "analyzer/diagnoses/aftermath.h"
#include "analyzer/diagnoses/diagnoses.h"
#include "analyzer/model/rank_activity.h"
#include "analyzer/model/wording.h"

namespace gputrace {
namespace {

struct Cause {
    std::string words;
    std::string advice;
};

bool is_crash(const Ending& ending) {
    return ending.kind == Ending::Kind::killed &&
           std::ranges::count(std::array{SIGSEGV, SIGBUS, SIGABRT, SIGFPE, SIGILL}, ending.code) != 0;
}

bool passes_through(const Stack& stack, std::initializer_list<std::string_view> functions) {
    return std::ranges::any_of(stack.frames, [&](const Frame& frame) {
        return !frame.is_python && std::ranges::any_of(functions, [&](std::string_view function) {
            return frame.function == function || frame.function.starts_with(std::string(function) + "(");
        });
    });
}

std::string demangled(const std::string& type) {
    const std::unique_ptr<char, void (*)(void*)> name(
        abi::__cxa_demangle(type.c_str(), nullptr, nullptr, nullptr), std::free);
    return name != nullptr ? name.get() : type;
}

std::string first_line(const std::string& text) { return text.substr(0, text.find('\n')); }

// "0x7f3a2c001000, in /data/index (r--s)"
std::string where(const Run& run, const Crash& crash) {
    const std::string address = fmt::format("{:#x}", crash.address);
    if (crash.permissions.empty())
        return address + (crash.has(format::kMapsWereRead) ? ", where nothing is mapped" : "");
    const std::optional<std::string> variable = run.names->variable(crash.stack.process, crash.address);
    return fmt::format("{}, in {}{} ({})", address, variable ? *variable + " of " : "",
                       crash.path.empty() ? "anonymous memory" : crash.path, crash.permissions);
}

Cause cause_of_segfault(const Run& run, const Crash& crash) {
    if (crash.has(format::kStackOverflow)) {
        return {"a stack overflow",
                "Look for runaway recursion or a large local array. If the depth is meant, raise `ulimit -s` "
                "or the thread's stack size."};
    }
    if (crash.has(format::kBadJump)) {
        return {"a call through a bad pointer to " + where(run, crash),
                "The function pointer is null or stale: its object may have been freed, or its library "
                "unloaded."};
    }
    if (crash.code == SI_KERNEL) {
        return {"an invalid or misaligned address",
                "The pointer is probably garbage, from freed or overwritten memory. AddressSanitizer finds "
                "where that began."};
    }
    if (crash.is_near_null())
        return {fmt::format("a null pointer (address {:#x})", crash.address),
                "Find out why that pointer is null there."};
    return {(crash.code == SEGV_ACCERR ? "a forbidden access to " : "an access to ") + where(run, crash),
            "The pointer is stale, out of bounds, or one that only the device may use. AddressSanitizer "
            "finds where such a pointer came from."};
}

Cause cause_of_abort(const Run& run, const Crash& crash) {
    const std::string message = crash.message.empty() ? "" : ": " + first_line(crash.message);
    if (!crash.exception.empty()) {
        return {fmt::format("std::terminate, for an uncaught {}{}", demangled(crash.exception), message),
                "Fix the cause, or catch the exception. None may leave a thread, a destructor or a noexcept "
                "function."};
    }
    if (passes_through(run[crash.stack], {"__cxa_pure_virtual"})) {
        return {
            "a pure virtual method was called",
            "The object was being constructed or destroyed, or had been destroyed. Stop the threads that use "
            "it before its destructor begins."};
    }
    if (passes_through(run[crash.stack], {"std::terminate", "__gnu_cxx::__verbose_terminate_handler"})) {
        return {"std::terminate",
                "Look for an uncaught exception, or a std::thread that is destroyed while joinable."};
    }
    if (passes_through(run[crash.stack],
                       {"malloc_printerr", "free", "__GI___libc_free", "malloc", "realloc"})) {
        return {"the allocator found the heap damaged" + message,
                "The damage was probably done earlier. AddressSanitizer or Valgrind finds where."};
    }
    return {"abort was called" + message, "The program has probably said why on its standard error."};
}

Cause cause_of(const Run& run, const Crash& crash) {
    if (crash.code <= 0 && crash.sender != run[crash.stack.process].pid) {
        return {fmt::format("the signal was sent by process {}", crash.sender),
                "Find out why it was sent, as by a watchdog. The stack is only where the process happened to "
                "be."};
    }
    if (crash.signal == SIGABRT) return cause_of_abort(run, crash);
    if (crash.code <= 0)
        return {"it sent the signal to itself", "The program has probably said why on its standard error."};
    switch (crash.signal) {
        case SIGSEGV: return cause_of_segfault(run, crash);
        case SIGBUS:
            return {"an access to " + where(run, crash) + ", which its file does not back",
                    "The file is shorter than its mapping, was truncated or rewritten meanwhile, or could "
                    "not be read."};
        case SIGFPE:
            return {crash.code == FPE_INTDIV ? "an integer division by zero, or its overflow"
                                             : "an arithmetic trap",
                    "Check the operands: an empty batch or shape is the usual zero."};
        default:
            return {
                "an illegal instruction at " + where(run, crash),
                "The code was built for a newer processor than this one, or has reached a compiler's trap."};
    }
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

// Not in `raise`, where every abort ends.
std::string place_of_crash(Stack stack) {
    const auto beyond = std::ranges::find_if_not(stack.frames, is_in_language_runtime);
    if (beyond != stack.frames.end()) stack.frames.erase(stack.frames.begin(), beyond);
    return wording::place(stack);
}

Finding explain(const Run& run, const Crash& crash, Severity severity) {
    Cause cause = cause_of(run, crash);
    std::string role = "crashed here";
    if (!crash.last_calls.empty())
        role += fmt::format(", after calling {}", fmt::join(crash.last_calls, ", "));
    Party crasher = party(run, crash.tid, role, crash.stack);
    std::string phase;
    const bool is_another_exiting = crash.exiting_tid != 0 && crash.exiting_tid != crash.tid;
    if (is_another_exiting) {
        phase = fmt::format(", while thread {} was running the exit handlers", crash.exiting_tid);
        cause.advice =
            "Stop and join this thread before the process exits: static objects are destroyed under it.";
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
    if (!finding.summary.ends_with('.')) finding.summary += ".";
    finding.blame(std::move(crasher));
    if (is_another_exiting && crash.exit_stack.id != format::StackId::none)
        finding.blame(party(run, crash.exiting_tid, "called exit here", crash.exit_stack));
    show_main_thread(run, crash, finding);
    return finding;
}

// By abort, an uncaught C++ exception, or the use of memory that it had not got.
bool only_reports_gpu_error(const Evidence& evidence, const Crash& crash) {
    const Run& run = evidence.run;
    return std::ranges::any_of(run.failures, [&](const Failure& failure) {
        const auto tells_it = [&](const Finding& finding) {
            return finding.severity == Severity::error &&
                   std::ranges::any_of(finding.victims, [&](const Party& victim) {
                       return victim.stack.signature() == run[failure.stack].signature();
                   });
        };
        return failure.stack.process == crash.stack.process && failure.tid == crash.tid &&
               crash.time - failure.time < std::chrono::seconds(2) &&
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
    Findings findings;
    for (const Crash& crash : run.faults.crashes) {
        if (!explained.insert(crash.stack.process).second) continue;
        const bool is_echo = is_after_fatal_exception(run, crash) || only_reports_gpu_error(evidence, crash);
        add_or_merge(findings, explain(run, crash, is_echo ? Severity::note : severity));
    }
    for (size_t i = 0; i < run.processes.size(); ++i) {
        if (is_crash(run.processes[i].ending) && !explained.contains(ProcessId(i)))
            findings.push_back(explain_unrecorded(run.processes[i], severity));
    }
    return findings;
}

}  // namespace gputrace
