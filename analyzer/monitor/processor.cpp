#include "analyzer/monitor/processor.h"

#include <sys/ptrace.h>
#include <sys/syscall.h>
#include <sys/user.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <csignal>
#include <cstring>

namespace gputrace::monitor {
namespace {

using namespace std::string_view_literals;

constexpr size_t kStackWords = 8192;
constexpr uint64_t kStopDeadline = kSecond;

bool is_stop_pending = false;

// The signal that the thread stopped for in the meantime, which must be passed on, or 0.
std::optional<int> await_stop(int32_t tid) {
    sigset_t child;
    sigemptyset(&child);
    sigaddset(&child, SIGCHLD);
    sigprocmask(SIG_BLOCK, &child, nullptr);
    for (const uint64_t deadline = monotonic_now() + kStopDeadline; monotonic_now() < deadline;) {
        int status = 0;
        const pid_t changed = waitpid(tid, &status, __WALL | WNOHANG);
        if (changed == tid && WIFSTOPPED(status)) return status >> 16 == 0 ? WSTOPSIG(status) : 0;
        if (changed != 0) return std::nullopt;
        const timespec patience{0, 10'000'000};
        sigtimedwait(&child, nullptr, &patience);
    }
    is_stop_pending = true;
    return std::nullopt;
}

// The thread can have begun to wait just as it was stopped, and some calls would then fail. With this code
// the kernel makes the call again, unless a handler runs.
void undo_interruption(int32_t tid, user_regs_struct registers) {
    constexpr long long kRestartUnlessHandled = -514;
    const auto call = static_cast<long long>(registers.orig_rax);
    if (call < 0 || call == SYS_close || static_cast<long long>(registers.rax) != -EINTR) return;
    registers.rax = kRestartUnlessHandled;
    ptrace(PTRACE_SETREGS, tid, nullptr, &registers);
}

// The thread has stopped to be given it, or just before.
std::optional<siginfo_t> fault_of(int32_t tid, int signal) {
    siginfo_t details{};
    __ptrace_peeksiginfo_args first{0, 0, 1};
    signal != 0 ? ptrace(PTRACE_GETSIGINFO, tid, nullptr, &details)
                : ptrace(PTRACE_PEEKSIGINFO, tid, &first, &details);
    const bool is_fault =
        details.si_code > 0 &&
        std::ranges::count(std::array{SIGSEGV, SIGBUS, SIGFPE, SIGILL}, details.si_signo) != 0;
    return is_fault ? std::optional(details) : std::nullopt;
}

bool follows_call(const Remote& memory, uint64_t address) {
    const Region* region = memory.region_of(address);
    if (region == nullptr || !region->is_executable) return false;
    const std::string before = memory.bytes(address - 7, 7);
    if (before.size() != 7) return false;
    bool is_call = before[2] == '\xe8';
    for (const size_t start : {0, 1, 3, 4, 5})
        is_call = is_call || (before[start] == '\xff' && (before[start + 1] & 0x38) == 0x10);
    return is_call;
}

// What the function puts on the stack after `mov %rsp, %rbp`: pushes, and then a subtraction.
uint64_t size_of_locals(const Remote& memory, uint64_t address) {
    const Region* region = memory.region_of(address);
    if (region == nullptr) return 0;
    const uint64_t from = std::max(region->begin, address - std::min<uint64_t>(address, 32 << 10));
    const std::string code = memory.bytes(from, address - from);
    const size_t prologue = code.rfind("\x48\x89\xe5"sv);
    if (prologue == std::string::npos) return 0;
    // The compiler mixes other instructions in, so this may fall short, but not overshoot.
    std::string_view rest = std::string_view(code).substr(prologue + 3, 48);
    uint64_t size = rest.starts_with('\x53') ? 8 : 0;
    for (; rest.size() >= 4; rest.remove_prefix(1)) {
        uint32_t subtracted = 0;
        if (rest[0] == '\x41' && (rest[1] & 0xfc) == 0x54) size += 8;
        if (rest.size() >= 7 && rest.starts_with("\x48\x81\xec"sv)) std::memcpy(&subtracted, &rest[3], 4);
        if (rest.starts_with("\x48\x83\xec"sv)) subtracted = uint8_t(rest[3]);
        if (rest.starts_with("\x48\x83\xc4\x80"sv)) subtracted = 128;
        if (subtracted != 0) return size + subtracted;
    }
    return 0;
}

}  // namespace

Moment moment_of_blocked(const Remote& memory, const SystemCall& call) {
    return {call.program_counter,
            call.stack_pointer,
            {},
            {},
            memory.words_of_stack(call.stack_pointer, kStackWords)};
}

std::optional<Moment> stop_briefly(const Remote& memory, Task task) {
    if (is_stop_pending || system_call_of(task).state != SystemCall::State::running) return std::nullopt;
    if (ptrace(PTRACE_SEIZE, task.tid, nullptr, nullptr) != 0) return std::nullopt;
    ptrace(PTRACE_INTERRUPT, task.tid, nullptr, nullptr);
    const std::optional<int> signal = await_stop(task.tid);
    if (!signal) return std::nullopt;
    user_regs_struct r{};
    user_fpregs_struct floats{};
    const bool has_registers = ptrace(PTRACE_GETREGS, task.tid, nullptr, &r) == 0;
    ptrace(PTRACE_GETFPREGS, task.tid, nullptr, &floats);
    std::vector<uint64_t> stack = memory.words_of_stack(r.rsp, kStackWords);
    const std::optional<siginfo_t> fault = fault_of(task.tid, *signal);
    if (has_registers) undo_interruption(task.tid, r);
    ptrace(PTRACE_DETACH, task.tid, nullptr, reinterpret_cast<void*>(long(*signal)));
    if (!has_registers) return std::nullopt;

    Moment moment{r.rip,
                  r.rsp,
                  {r.rax, r.rdx, r.rcx, r.rbx, r.rsi, r.rdi, r.rbp, r.rsp, r.r8, r.r9, r.r10, r.r11, r.r12,
                   r.r13, r.r14, r.r15, r.rip},
                  std::vector<uint64_t>(std::size(floats.xmm_space) / 2),
                  std::move(stack)};
    std::memcpy(moment.vectors.data(), floats.xmm_space, sizeof floats.xmm_space);
    moment.fault = fault;
    moment.is_yielding = r.orig_rax == SYS_sched_yield || memory.bytes(r.rip - 2, 2) == "\xf3\x90" ||
                         memory.bytes(r.rip, 2) == "\xf3\x90";
    return moment;
}

bool has_pending_stop() { return is_stop_pending; }

std::vector<uint64_t> guess_frame_pointers(const Remote& memory, uint64_t address, uint64_t stack_pointer) {
    // Below this lie its locals, and among them the remains of earlier calls.
    const uint64_t lowest = stack_pointer + size_of_locals(memory, address) / 8 * 8;
    const std::vector<uint64_t> stack = memory.words_of_stack(lowest, kStackWords);
    constexpr size_t kMostGuesses = 8;
    std::vector<uint64_t> guesses;
    for (size_t i = lowest % 16 / 8; i + 1 < stack.size() && guesses.size() < kMostGuesses; i += 2) {
        if (follows_call(memory, stack[i + 1]) || is_signal_return(memory, stack[i + 1]))
            guesses.push_back(lowest + i * 8);
    }
    return guesses;
}

std::optional<siginfo_t> signal_that_struck(const Remote& memory, uint64_t stack_pointer, uint64_t address) {
    // In words from the handler's return address, behind which lies the kernel's ucontext.
    constexpr size_t kProgramCounter = 6 + REG_RIP;
    constexpr size_t kDetails = 39;
    const std::vector<uint64_t> stack = memory.words_of_stack(stack_pointer, kStackWords);
    for (size_t i = 0; i + kDetails < stack.size(); ++i) {
        if (stack[i + kProgramCounter] == address && is_signal_return(memory, stack[i]))
            return memory.read<siginfo_t>(stack_pointer + 8 * (i + kDetails));
    }
    return std::nullopt;
}

bool is_signal_return(const Remote& memory, uint64_t address) {
    constexpr uint64_t kCallSigreturn = 0x0f0000000fc0c748;  // mov $15, %rax; syscall
    return memory.word(address) == kCallSigreturn || memory.word(address + 1) == kCallSigreturn;
}

}  // namespace gputrace::monitor
