// Starting processes, ending this one, and waiting for children.
#include <spawn.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cstdlib>

#include "interposers/hook.h"
#include "shim/children.h"
#include "shim/faults.h"
#include "shim/faults/limits.h"
#include "shim/faults/refusals.h"
#include "shim/file/run_folder.h"
#include "shim/monitor.h"

namespace gputrace::interposers {
namespace {

// The child's file is made before this returns: see restart_in_child.
template <class Function>
GPUTRACE_INLINE pid_t fork_process(Hook<Function>& hook) {
    Call call(hook);
    if (!call) return hook();
    shim::want_monitor();
    shim::note_limits_once();
    const format::Ticks began = call.stamp();
    const pid_t pid = call.block(WaitKind::fork, 0, 0, [&] {
        const pid_t result = hook();
        if (result == 0) shim::notice_fork();
        return result;
    });
    if (pid == 0) return pid;
    const Outcome outcome = from_errno(pid);
    if (pid > 0) shim::record_child(call.thread(), pid, call.stack(), began);
    call.finish(pid > 0 ? pid : 0, outcome);
    if (pid < 0)
        shim::record_refusal(call.thread(), GPUTRACE_THIS_FRAME,
                             {hook.name, format::Request::process, errno});
    return pid;
}

template <class Function>
GPUTRACE_INLINE int spawn(Hook<Function>& hook, pid_t* pid, const char* program,
                          const posix_spawn_file_actions_t* actions, const posix_spawnattr_t* attributes,
                          char* const* arguments, char* const* environment) {
    environment = GPUTRACE_WITH_RUN(environment);
    Call call(hook);
    if (!call) return hook(pid, program, actions, attributes, arguments, environment);
    shim::want_monitor();
    shim::note_limits_once();
    pid_t own = 0;
    if (pid == nullptr) pid = &own;
    const format::Ticks began = call.stamp();
    const int result = call.block(WaitKind::call, 0, 0, [&] {
        return hook(pid, program, actions, attributes, arguments, environment);
    });
    if (result == 0) shim::record_child(call.thread(), *pid, call.stack(), began);
    call.finish(result == 0 ? *pid : 0, from_error_number(result));
    if (result != 0)
        shim::record_refusal(call.thread(), GPUTRACE_THIS_FRAME,
                             {hook.name, format::Request::process, result});
    return result;
}

// A failing exit is a dead worker's last stack. Small programs fail all day, and are spared the cost.
GPUTRACE_INLINE void log_failure(shim::CallName& name, int status) {
    if (status == 0 || shim::current_thread == nullptr || !shim::is_recording() || shim::may_be_vfork_child())
        return;
    if (Call call(name); call) {
        call.stamp();
        call.finish(0, {status, false});
    }
}

template <class Function>
GPUTRACE_INLINE void exit_process(Hook<Function>& hook, int status) {
    log_failure(hook, status);
    shim::before_exit(GPUTRACE_THIS_FRAME, status, false);
    shim::set_image_state(format::ImageState::exited, status);
    hook(status);
}

template <class Function>
GPUTRACE_INLINE void run_exit_handlers(Hook<Function>& hook, int status) {
    log_failure(hook, status);
    shim::before_exit(GPUTRACE_THIS_FRAME, status, true);
    hook(status);
}

// What a wait call returned: a pid (0 for none, -1 for an error) and the usual status word.
struct Reaped {
    int result;
    pid_t pid;
    int status;
};

// `awaited` is a pid, or less than 1 for any of several.
template <class Real>
GPUTRACE_INLINE int wait_for_child(shim::CallName& name, pid_t awaited, int options, Real real) {
    Call call(name);
    if (!call) return real().result;
    const uint64_t object = awaited > 0 ? awaited : 0;
    const Reaped reaped =
        (options & WNOHANG) != 0 ? call.forward(real) : call.block(WaitKind::child, object, 0, real);
    call.stamp();
    if (reaped.pid <= 0) {
        call.finish(object, from_errno(reaped.result));
        return reaped.result;
    }
    if (WIFEXITED(reaped.status) || WIFSIGNALED(reaped.status)) {
        shim::record_reaping(call.thread(), reaped.pid, reaped.status, call.time());
    }
    call.finish(reaped.pid, {reaped.result, false, Detail::wait_status, uint64_t(reaped.status)});
    return reaped.result;
}

// `real` takes where to put the status.
template <class Real>
GPUTRACE_INLINE pid_t wait_for_status(shim::CallName& name, pid_t awaited, int* status, int options,
                                      Real real) {
    return wait_for_child(name, awaited, options, [&] {
        int own = 0;
        int* target = status != nullptr ? status : &own;
        const pid_t pid = real(target);
        return Reaped{pid, pid, pid > 0 ? *target : 0};
    });
}

int status_word(const siginfo_t& info) {
    switch (info.si_code) {
        case CLD_EXITED: return W_EXITCODE(info.si_status, 0);
        case CLD_KILLED: return info.si_status;
        case CLD_DUMPED: return info.si_status | WCOREFLAG;
        default: return W_STOPCODE(info.si_status);
    }
}

template <class Function>
GPUTRACE_INLINE int wait_for_info(Hook<Function>& hook, idtype_t kind, id_t id, siginfo_t* info,
                                  int options) {
    return wait_for_child(hook, kind == P_PID ? pid_t(id) : 0, options, [&] {
        siginfo_t own{};
        siginfo_t* target = info != nullptr ? info : &own;
        const int result = hook(kind, id, target, options);
        return result == 0 ? Reaped{0, target->si_pid, status_word(*target)} : Reaped{result, -1, 0};
    });
}

constinit shim::CallName vfork_name{"vfork", shim::Part::processes};

}  // namespace

struct VforkDecision {
    uint64_t began;
    // Another library's, such as a sanitizer's. Nothing can return twice around that, so it takes over.
    void* wrapper;
};

// The child runs on this thread's state, so that must exist first.
extern "C" [[gnu::used]] VforkDecision gputrace_before_vfork(const shim::arch::Frame* frame) {
    void* wrapper = shim::next_libc_symbol("vfork");
    if (wrapper == shim::symbol_beside("gnu_get_libc_version", "vfork")) wrapper = nullptr;
    if (wrapper != nullptr) shim::is_vfork_wrapped.store(true, std::memory_order_relaxed);
    shim::Thread* thread = shim::enter_recorder(frame);
    if (thread == nullptr) return {0, wrapper};
    shim::want_monitor();
    shim::note_limits_once();
    shim::leave_recorder(*thread);
    return {shim::now(), wrapper};
}

extern "C" [[gnu::used]] pid_t gputrace_after_vfork(long result, uint64_t began,
                                                    const shim::arch::Frame* frame) {
    shim::is_vfork_child = result == 0;
    if (result == 0) return 0;
    if (result < 0) errno = int(-result);
    const pid_t pid = result < 0 ? -1 : pid_t(result);
    if (Call call(vfork_name, frame); call) {
        call.stamp(began);
        if (pid > 0) shim::record_child(call.thread(), pid, call.stack(), began);
        call.finish(pid > 0 ? pid : 0, from_errno(pid));
        if (pid < 0)
            shim::record_refusal(call.thread(), frame, {vfork_name.name, format::Request::process, errno});
    }
    return pid;
}

GPUTRACE_DEFINE_VFORK(gputrace_before_vfork, gputrace_after_vfork);

// clang-format off
GPUTRACE_HOOK(processes, fork, (), fork_process(hook))
GPUTRACE_HOOK_AS(processes, pid_t, _Fork, "gputrace__Fork", (), fork_process(hook))
asm(".symver gputrace__Fork, _Fork@GLIBC_2.34");
GPUTRACE_HOOK_VERSION(processes, posix_spawn, "GLIBC_2.15",
                      (pid_t* pid, const char* path, const posix_spawn_file_actions_t* actions,
                       const posix_spawnattr_t* attributes, char* const* arguments, char* const* environment),
                      spawn(hook, pid, path, actions, attributes, arguments, environment))
GPUTRACE_HOOK_VERSION(processes, posix_spawnp, "GLIBC_2.15",
                      (pid_t* pid, const char* file, const posix_spawn_file_actions_t* actions,
                       const posix_spawnattr_t* attributes, char* const* arguments, char* const* environment),
                      spawn(hook, pid, file, actions, attributes, arguments, environment))

GPUTRACE_HOOK(processes, exit, (int status), run_exit_handlers(hook, status))
GPUTRACE_HOOK(processes, _exit, (int status), exit_process(hook, status))
GPUTRACE_HOOK(processes, _Exit, (int status), exit_process(hook, status))

GPUTRACE_HOOK(processes, wait, (int* status), wait_for_status(hook, 0, status, 0, [&](int* to) { return hook(to); }))
GPUTRACE_HOOK(processes, waitpid, (pid_t pid, int* status, int options),
              wait_for_status(hook, pid, status, options, [&](int* to) { return hook(pid, to, options); }))
GPUTRACE_HOOK(processes, wait3, (int* status, int options, rusage* usage),
              wait_for_status(hook, 0, status, options, [&](int* to) { return hook(to, options, usage); }))
GPUTRACE_HOOK(processes, wait4, (pid_t pid, int* status, int options, rusage* usage),
              wait_for_status(hook, pid, status, options, [&](int* to) { return hook(pid, to, options, usage); }))
GPUTRACE_HOOK(processes, waitid, (idtype_t kind, id_t id, siginfo_t* info, int options),
              wait_for_info(hook, kind, id, info, options))
// clang-format on

}  // namespace gputrace::interposers
