#include "analyzer/diagnoses/crash_causes.h"

#include <cxxabi.h>
#include <fmt/format.h>

#include <algorithm>
#include <csignal>
#include <memory>

#include "analyzer/model/stack_kinds.h"
#include "analyzer/model/wording.h"

namespace gputrace {
namespace {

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

Cause cause_of_stale_pointer(const Run& run, const Crash& crash, const Unmapping& gone) {
    const std::string when = fmt::format(
        "{} earlier, with {}", wording::duration(std::max(crash.time - gone.time, Time{})), gone.call);
    const std::string place = wording::place(run[gone.stack]);
    if (gone.call == "dlclose") {
        return {fmt::format("{} {:#x}, in {}, which {} had unloaded {}",
                            crash.has(format::kBadJump) ? "a call to" : "an access to", crash.address,
                            gone.name.empty() ? "a library" : gone.name, place, when),
                "Before closing a library, stop its threads, and drop its objects and callbacks. Or open it "
                "with RTLD_NODELETE."};
    }
    const bool is_block = gone.call == "free" || gone.call == "realloc";
    const bool is_python = std::ranges::any_of(run[crash.stack].frames, &Frame::is_python);
    return {fmt::format("probably a use after {}: {:#x} is in {} that {} had {} {}",
                        is_block ? "free" : "unmapping", crash.address, wording::bytes(gone.bytes), place,
                        is_block ? "freed" : "unmapped", when),
            is_python
                ? "An array or a pointer has outlived the object that owns its memory. Keep a reference to "
                  "that object, and leave it open, for as long as they are used; or copy the data."
                : "Release that memory only when nothing uses it any more, and keep no pointer into a "
                  "buffer that can move."};
}

bool is_in_generated_code(const Stack& stack) {
    return !stack.frames.empty() && !stack.frames[0].is_python && stack.frames[0].module.empty();
}

Cause cause_of_segfault(const Run& run, const Crash& crash) {
    if (crash.has(format::kStackOverflow)) {
        return {"a stack overflow",
                "Look for runaway recursion or a large local array. If the depth is meant, raise `ulimit -s` "
                "or the thread's stack size."};
    }
    if (crash.unmapping) return cause_of_stale_pointer(run, crash, *crash.unmapping);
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
    if (crash.code == SEGV_MAPERR && is_in_generated_code(run[crash.stack])) {
        return {"an access to " + where(run, crash),
                "That code is in no library, so a JIT compiler has made it, and those check no bounds. With "
                "Numba, NUMBA_BOUNDSCHECK=1 turns such an access into an exception."};
    }
    return {(crash.code == SEGV_ACCERR ? "a forbidden access to " : "an access to ") + where(run, crash),
            "The pointer is stale, out of bounds, or one that only the device may use. AddressSanitizer "
            "finds where such a pointer came from."};
}

bool is_for_a_joinable_thread(const Run& run, const Crash& crash) {
    return passes_through(run[crash.stack], {"std::thread::~thread", "std::thread::operator="});
}

// For no exception that is being handled. One that unwinds the stack cannot be read.
Cause cause_of_termination(const Run& run, const Crash& crash) {
    const bool is_for_thread = is_for_a_joinable_thread(run, crash);
    if (crash.has(format::kUnwinding)) {
        return {is_for_thread ? "std::terminate, for a std::thread that was still joinable when an exception "
                                "unwound the stack"
                              : "std::terminate, while an exception was unwinding the stack",
                is_for_thread
                    ? "Something threw between the thread's start and its join. Use std::jthread, or "
                      "join on every path: the exception then reaches its handler."
                    : "Look for a std::thread that the exception destroys while it is joinable, or "
                      "for a noexcept function that it leaves."};
    }
    if (is_for_thread) {
        return {"std::terminate, for a std::thread that was destroyed or overwritten while joinable",
                "Join or detach the thread on every path, or use std::jthread."};
    }
    return {"std::terminate",
            "Look for an uncaught exception, or a std::thread that is destroyed while joinable."};
}

Cause cause_of_abort(const Run& run, const Crash& crash) {
    const std::string message = crash.message.empty() ? "" : ": " + first_line(crash.message);
    if (is_for_its_exception(run, crash)) {
        return {fmt::format("std::terminate, for an uncaught {}{}", demangled(crash.exception), message),
                "Fix the cause, or catch the exception. None may leave a thread, a destructor or a noexcept "
                "function."};
    }
    if (is_for_lock_of_a_stream(run, crash)) {
        return {"it could not get the lock of a stream, which a daemon thread was reading or writing",
                "Stop and join that thread before the program ends, or have it use os.read and os.write, "
                "which take no lock."};
    }
    if (is_for_the_end_of_a_daemon(run, crash)) {
        return {"this thread was still at work in C++ code, and Python ended it when it asked for the GIL",
                has_function(run[crash.stack], {"c10d::"})
                    ? "Call torch.distributed.destroy_process_group() before each rank exits."
                    : "Stop and join that thread before the program ends, even if it is a daemon."};
    }
    if (passes_through(run[crash.stack], {"__cxa_pure_virtual"})) {
        return {
            "a pure virtual method was called",
            "The object was being constructed or destroyed, or had been destroyed. Stop the threads that use "
            "it before its destructor begins."};
    }
    if (passes_through(run[crash.stack], {"std::terminate", "__gnu_cxx::__verbose_terminate_handler"}))
        return cause_of_termination(run, crash);
    if (passes_through(run[crash.stack],
                       {"malloc_printerr", "free", "__GI___libc_free", "malloc", "realloc"})) {
        return {"the allocator found the heap damaged" + message,
                "The damage was probably done earlier. AddressSanitizer or Valgrind finds where."};
    }
    return {"abort was called" + message, "The program has probably said why on its standard error."};
}

}  // namespace

bool passes_through(const Stack& stack, std::initializer_list<std::string_view> functions) {
    return std::ranges::any_of(stack.frames, [&](const Frame& frame) {
        return !frame.is_python && std::ranges::any_of(functions, [&](std::string_view function) {
            return frame.function == function || frame.function.starts_with(std::string(function) + "(");
        });
    });
}

bool is_for_its_exception(const Run& run, const Crash& crash) {
    return !crash.exception.empty() && !is_for_a_joinable_thread(run, crash) &&
           !passes_through(run[crash.stack], {"__cxa_pure_virtual"});
}

// Up to 3.13 it does so by pthread_exit, whose unwinding cannot pass a destructor.
bool is_for_the_end_of_a_daemon(const Run& run, const Crash& crash) {
    return crash.signal == SIGABRT && crash.has(format::kFinalizingPython) &&
           crash.tid != run[crash.stack.process].pid &&
           passes_through(run[crash.stack], {"_Unwind_ForcedUnwind", "__pthread_unwind", "pthread_exit"});
}

// CPython waits a second for it, and then gives up.
bool is_for_lock_of_a_stream(const Run& run, const Crash& crash) {
    const bool has_timed_out = !crash.last_calls.empty() && (crash.last_calls.back() == "sem_clockwait" ||
                                                             crash.last_calls.back() == "sem_timedwait");
    return crash.signal == SIGABRT && crash.has(format::kFinalizingPython) && has_timed_out &&
           passes_through(run[crash.stack], {"_enter_buffered_busy", "_Py_FatalErrorFormat"});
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

std::string place_of_crash(Stack stack) {
    const auto beyond = std::ranges::find_if_not(stack.frames, is_in_language_runtime);
    if (beyond != stack.frames.end()) stack.frames.erase(stack.frames.begin(), beyond);
    return wording::place(stack);
}

}  // namespace gputrace
