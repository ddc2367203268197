#include "shim/faults/guarded.h"

#include <ucontext.h>

#include <csignal>
#include <initializer_list>

#include "shim/system/kernel.h"

namespace gputrace::shim {
namespace {

struct Guard {
    ucontext_t inside;
    ucontext_t outside;
    stack_t signal_stack;
    void (*work)(void*);
    void* argument;
    alignas(16) char stack[96 << 10];
};

Guard guard;
[[gnu::tls_model("initial-exec")]] constinit thread_local volatile bool is_guarded = false;

void enter() {
    // The kernel would take the signal stack for unused, and deliver a fault on top of the first handler.
    const stack_t none{nullptr, SS_DISABLE, 0};
    kernel::call(SYS_sigaltstack, &none, &guard.signal_stack);
    is_guarded = true;
    guard.work(guard.argument);
}

}  // namespace

void run_guarded(void (*work)(void*), void* argument) {
    guard.work = work;
    guard.argument = argument;
    getcontext(&guard.inside);
    guard.inside.uc_stack = {guard.stack, 0, sizeof guard.stack};
    guard.inside.uc_link = &guard.outside;
    sigfillset(&guard.inside.uc_sigmask);
    // One that a handler has raised again must go on waiting.
    sigset_t pending{};
    kernel::call(SYS_rt_sigpending, &pending, sizeof(uint64_t));
    for (const int fault : {SIGSEGV, SIGBUS}) {
        if (sigismember(&pending, fault) != 1) sigdelset(&guard.inside.uc_sigmask, fault);
    }
    makecontext(&guard.inside, enter, 0);
    swapcontext(&guard.outside, &guard.inside);
    is_guarded = false;
    kernel::call(SYS_sigaltstack, &guard.signal_stack, 0);
}

void escape_if_guarded() {
    if (is_guarded) setcontext(&guard.outside);
}

}  // namespace gputrace::shim
