#include "shim/monitor.h"

#include <sched.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>

#include "shim/faults/limits.h"
#include "shim/file/moved_folder.h"
#include "shim/file/run_folder.h"
#include "shim/file/trace_file.h"
#include "shim/recorder.h"
#include "shim/settings.h"
#include "shim/system/address_map.h"
#include "shim/system/blocked_signals.h"
#include "shim/system/clone.h"
#include "shim/system/kernel.h"

namespace gputrace::shim {
namespace {

// Relaxed, all: each stands alone.
constinit std::atomic<bool> is_wanted{};
constinit std::atomic<bool> has_own_ptracer{};
constinit std::atomic<int32_t> admitted{};
constexpr auto kRelaxed = std::memory_order_relaxed;

// The two processes that it takes share this memory, and the caller sleeps until they are done with it.
struct Launch {
    static constexpr size_t kMostVariables = 32;

    Path claim;
    Path folder;
    Path program;
    Mapping shim;
    const char* search_path;
    const char* variables[kMostVariables + 1];
    char environment[256 << 10];
    alignas(16) char stacks[2][16 << 10];
};

void name_claim(Path& path) {
    locate_run_folder(path) << "/" << format::kMonitorClaim;
    for (const char* c = file_header().host; *c != '\0'; ++c)
        path << (*c == '/' ? "_" : std::string_view(c, 1));
    (path << "-").number(file_header().pid_namespace);
}

const char* name_marker(Path& path) {
    return (locate_run_folder(path) << "/" << format::kCannotHideMarker).c_str();
}

// The pid of the monitor, or 0. `gputrace run` says that it is the monitor before it can hold the claim.
int32_t find_monitor(Path& path) {
    name_claim(path);
    const kernel::Descriptor claim(path.c_str(), O_RDONLY);
    flock lock{F_WRLCK, SEEK_SET, 0, 1, 0};
    const bool is_held =
        claim.error() == 0 && kernel::call(SYS_fcntl, claim.number(), F_OFD_GETLK, &lock) == 0;
    return is_held && lock.l_type != F_UNLCK ? int32_t(lock.l_len) : 0;
}

// GPUTRACE_MONITOR is PID-PIDNAMESPACE-HOST, since a launcher may carry it to other hosts.
int32_t announced_monitor(const char* variable) {
    std::string_view rest = variable != nullptr ? variable : "";
    uint64_t pid = 0;
    uint64_t pid_namespace = 0;
    const bool is_here = parse_number(take_field(rest, '-'), 10, pid) && pid != 0 && pid < INT32_MAX &&
                         parse_number(take_field(rest, '-'), 10, pid_namespace) &&
                         pid_namespace == file_header().pid_namespace && rest == file_header().host;
    return is_here && kernel::call(SYS_kill, pid, 0) != -ESRCH ? int32_t(pid) : 0;
}

// Under Yama, only ancestors and one named process can read this one.
void admit(int32_t monitor) {
    if (monitor == 0 || has_own_ptracer.load(kRelaxed)) return;
    if (kernel::call(SYS_prctl, PR_SET_PTRACER, monitor) == 0) admitted.store(monitor, kRelaxed);
}

bool adopts_orphans() {
    int is_subreaper = 0;
    kernel::call(SYS_prctl, PR_GET_CHILD_SUBREAPER, &is_subreaper);
    return is_subreaper != 0 || kernel::pid() == 1;
}

// An orphan would come back to this process as a child. So no process of the run may start a monitor.
bool refuse_if_adopting() {
    if (!adopts_orphans()) return false;
    if (const kernel::Scratch<Path> path; path)
        const kernel::Descriptor marker(name_marker(*path), O_WRONLY | O_CREAT);
    return true;
}

// The first child in a new PID namespace is its init, and must be the program's.
bool has_moved_children() {
    const char* link = "/proc/thread-self/ns/pid_for_children";
    struct stat found {};
    return kernel::call(SYS_newfstatat, AT_FDCWD, link, &found, AT_SYMLINK_NOFOLLOW) == 0 &&
           (kernel::call(SYS_newfstatat, AT_FDCWD, link, &found, 0) != 0 ||
            found.st_ino != file_header().pid_namespace);
}

// From the kernel's copy, since another thread may be changing `environ`. Returns GPUTRACE_MONITOR.
const char* choose_variables(Launch& launch) {
    const size_t length =
        kernel::read_file("/proc/self/environ", launch.environment, sizeof launch.environment);
    size_t count = 0;
    for (std::string_view rest(launch.environment, length); !rest.empty();) {
        const std::string_view entry = take_field(rest, '\0');
        if (entry.starts_with("PATH=")) launch.search_path = entry.data() + 5;
        const bool is_needed = entry.starts_with("GPUTRACE_") || entry.starts_with("LD_LIBRARY_PATH=") ||
                               entry.starts_with("TMPDIR=");
        if (is_needed && count < Launch::kMostVariables) launch.variables[count++] = entry.data();
    }
    return find_variable(const_cast<char* const*>(launch.variables), "GPUTRACE_MONITOR");
}

bool find_program(Launch& launch) {
    const auto is_in = [&](std::string_view folder, std::string_view name) {
        launch.program.clear() << folder << name;
        return folder.starts_with('/') &&
               kernel::call(SYS_faccessat, AT_FDCWD, launch.program.c_str(), X_OK) == 0;
    };
    if (find_mapping(reinterpret_cast<uintptr_t>(&find_program), launch.shim)) {
        std::string_view folder = launch.shim.path.view();
        while (!folder.empty() && !folder.ends_with('/')) folder.remove_suffix(1);
        if (is_in(folder, "../bin/gputrace") || is_in(folder, "gputrace")) return true;
    }
    for (std::string_view rest = launch.search_path != nullptr ? launch.search_path : ""; !rest.empty();) {
        if (is_in(take_field(rest, ':'), "/gputrace")) return true;
    }
    return false;
}

void close_everything() {
    constexpr long kCloseRange = 436;
    if (kernel::call(kCloseRange, 0, ~0U, 0) == 0) return;
    char status[1024];
    std::string_view rest(status, kernel::read_file("/proc/self/status", status, sizeof status));
    uint64_t count = 1024;
    while (!rest.empty()) {
        std::string_view line = take_field(rest, '\n');
        if (take_field(line, '\t') == "FDSize:") parse_number(line, 10, count);
    }
    for (uint64_t descriptor = 0; descriptor < count; ++descriptor) kernel::call(SYS_close, descriptor);
}

// Of several that start at once, all but one end here. The claim stays open as descriptor 3.
int become_monitor(void* data) {
    const Launch& launch = *static_cast<Launch*>(data);
    kernel::call(SYS_setsid);
    for (int stream = 0; stream < 3; ++stream) kernel::call(SYS_openat, AT_FDCWD, "/dev/null", O_RDWR);
    const long claim =
        kernel::call(SYS_openat, AT_FDCWD, launch.claim.c_str(), O_RDWR | O_CREAT | O_NOFOLLOW, 0600);
    const flock lock{F_WRLCK, SEEK_SET, 0, kernel::pid(), 0};
    if (claim != 3 || kernel::call(SYS_fcntl, claim, F_OFD_SETLK, &lock) != 0) return 0;
    kernel::call(SYS_chdir, "/");
    const char* const arguments[] = {"gputrace", "monitor", launch.folder.c_str(), nullptr};
    kernel::call(SYS_execve, launch.program.c_str(), arguments, launch.variables);
    return 0;
}

// It has no exit signal, so `wait` does not see it; and it ends at once, which makes the monitor an orphan.
// Not CLONE_UNTRACED: under a tracer's seccomp filter, its system calls would then fail.
int go_between(void* data) {
    close_everything();
    run_in_clone(become_monitor, data, static_cast<Launch*>(data)->stacks[1], SIGCHLD);
    return 0;
}

void start(Launch& launch) {
    name_claim(launch.claim);
    locate_run_folder(launch.folder);
    const BlockedSignals blocked;  // or a handler could fork or jump before the child is reaped
    const int child = run_in_clone(go_between, &launch, launch.stacks[0], 0);
    if (child > 0) kernel::call(SYS_wait4, child, 0, __WCLONE, 0);
}

// A process that never wants a monitor may still be the one that the job waits for.
[[gnu::constructor]] void on_load() {
    if (!start_recording() || settings.skips(Part::monitor)) return;
    refuse_if_adopting();
    char scope[4];
    if (kernel::read_file("/proc/sys/kernel/yama/ptrace_scope", scope, sizeof scope) == 0 || scope[0] != '1')
        return;
    const int32_t announced = announced_monitor(find_variable(environ, "GPUTRACE_MONITOR"));
    if (const kernel::Scratch<Path> path; path) admit(announced != 0 ? announced : find_monitor(*path));
}

}  // namespace

void want_monitor() {
    if (is_wanted.load(kRelaxed) || !is_recording() || is_wanted.exchange(true, kRelaxed)) return;
    if (settings.skips(Part::monitor)) return;
    note_limits_once();  // or it could not say at which limit the OOM killer struck
    const kernel::Scratch<Launch> launch;
    if (!launch) return;
    const bool adopts = refuse_if_adopting();
    int32_t monitor = announced_monitor(choose_variables(*launch));
    if (monitor == 0) monitor = find_monitor(launch->claim);
    if (monitor == 0 && !adopts && !has_moved_children() && !kernel::exists(name_marker(launch->claim)) &&
        find_program(*launch)) {
        start(*launch);
        monitor = find_monitor(launch->claim);
    }
    admit(monitor);
}

bool can_have_monitor(char* const* environment, std::string_view folder) {
    if (is_skipped_in(environment, Part::monitor)) return false;
    if (find_variable(environment, "GPUTRACE_MONITOR") != nullptr) return true;
    const kernel::Scratch<Launch> launch;
    if (!launch || adopts_orphans()) return false;
    launch->claim << folder << "/" << format::kCannotHideMarker;
    launch->search_path = find_variable(environment, "PATH");
    return !kernel::exists(launch->claim.c_str()) && find_program(*launch);
}

void notice_adopting() {
    if (is_recording() && !settings.skips(Part::monitor)) refuse_if_adopting();
}

void yield_ptracer() { has_own_ptracer.store(true, kRelaxed); }

void restart_monitor_after_fork() {
    // The kernel keeps neither the program's choice nor ours for a child.
    has_own_ptracer.store(false, kRelaxed);
    admit(admitted.load(kRelaxed));
}

}  // namespace gputrace::shim
