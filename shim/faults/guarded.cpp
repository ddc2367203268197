#include "shim/faults/guarded.h"

#include <ucontext.h>

#include <algorithm>
#include <csignal>
#include <iterator>

#include "shim/system/kernel.h"

namespace gputrace::shim {
namespace {

// A fault is fatal while its signal is blocked, and to unblock it would deliver any that is pending, as when
// a handler has raised it again. So those are taken out of the kernel's queues for the time being.
class PendingFaults {
public:
    void take() {
        const uint64_t faults = 1U << (SIGSEGV - 1) | 1U << (SIGBUS - 1);
        uint64_t pending = 0;
        kernel::call(SYS_rt_sigpending, &pending, sizeof pending);
        count_ = 0;
        if ((pending & faults) == 0) return;
        const timespec at_once{};
        while (count_ < std::size(taken_) &&
               kernel::call(SYS_rt_sigtimedwait, &faults, &taken_[count_], &at_once, sizeof faults) > 0)
            ++count_;
    }

    void put_back() const {
        for (size_t i = 0; i < count_; ++i) {
            const siginfo_t& info = taken_[i];
            // Given a thread's id, the first call reaches its process, and lets it keep any si_code.
            const long result =
                is_for_process(i)
                    ? kernel::call(SYS_rt_sigqueueinfo, kernel::tid(), info.si_signo, &info)
                    : kernel::call(SYS_rt_tgsigqueueinfo, kernel::pid(), kernel::tid(), info.si_signo, &info);
            if (result != 0) kernel::call(SYS_tgkill, kernel::pid(), kernel::tid(), info.si_signo);
        }
    }

private:
    // The kernel does not say, but it empties the thread's queue first.
    bool is_for_process(size_t index) const {
        const auto is_same = [&](const siginfo_t& other) { return other.si_signo == taken_[index].si_signo; };
        return std::count_if(taken_, taken_ + count_, is_same) == 1
                   ? taken_[index].si_code == SI_USER
                   : std::any_of(taken_, taken_ + index, is_same);
    }

    siginfo_t taken_[4];  // of each signal, one for the thread and one for the process
    size_t count_;
};

struct Guard {
    PendingFaults pending;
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
    sigdelset(&guard.inside.uc_sigmask, SIGSEGV);
    sigdelset(&guard.inside.uc_sigmask, SIGBUS);
    makecontext(&guard.inside, enter, 0);
    guard.pending.take();
    swapcontext(&guard.outside, &guard.inside);
    is_guarded = false;
    kernel::call(SYS_sigaltstack, &guard.signal_stack, 0);
    guard.pending.put_back();
}

void escape_if_guarded() {
    if (is_guarded) setcontext(&guard.outside);
}

}  // namespace gputrace::shim
