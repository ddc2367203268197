// Writes the image's one CrashRecord.
#pragma once

#include <ucontext.h>

#include <csignal>
#include <cstdint>

#include "shim/system/arch.h"
#include "shim/system/kernel.h"

namespace gputrace::shim {

// A signal that is being handled. It lives in the frame of our handler.
struct Fault {
    Fault(const siginfo_t* details, ucontext_t* registers, const arch::Frame* handler)
        : signal(details->si_signo), info(details), context(registers), frame(handler) {}
    Fault(const Fault&) = delete;
    Fault& operator=(const Fault&) = delete;
    ~Fault() { self = nullptr; }

    // False proves that the handler has been left.
    bool is_intact() const { return kernel::readable(reinterpret_cast<uintptr_t>(&self)) && self == this; }

    int signal;
    const siginfo_t* info;
    ucontext_t* context;
    const arch::Frame* frame;
    const Fault* volatile self = this;
};

// Whether to keep what may explain a later crash, such as throws and unmappings.
bool notes_for_crashes();

enum class Fate {
    open,
    given_up,  // its handler has restored the default action
    fatal,
};

// If `fault` happened inside the handler of `outer`, that one is the cause, and is recorded instead.
void record_crash(const Fault& fault, const Fault* outer, Fate fate);

// Records `fault` if the call at `frame` is inside its handler.
void record_exit_during(const Fault& fault, const arch::Frame* frame);

// If it was this thread's.
void withdraw_open_crash();

// Untraced, another thread's crash would have ended the process by now. Waits a while for that.
void yield_to_crash();

// `frame` is null if main has returned.
void note_exit_handlers(const arch::Frame* frame);

// Defined by the interposers.
bool is_interpreter_finalizing();

void restart_crash_after_fork();

}  // namespace gputrace::shim
