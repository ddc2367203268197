// `gputrace run`: the same as preloading by hand, and it is also the monitor and sees how the job ends.
#include <fcntl.h>
#include <fmt/chrono.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <cstring>
#include <filesystem>
#include <iostream>
#include <random>
#include <sstream>

#include "analyzer/cli/commands.h"
#include "analyzer/cli/installation.h"
#include "analyzer/cli/program_file.h"
#include "analyzer/cli/under.h"
#include "analyzer/monitor/claim.h"
#include "analyzer/monitor/held_folder.h"
#include "analyzer/monitor/host.h"
#include "analyzer/monitor/mirror.h"
#include "analyzer/monitor/monitor.h"
#include "analyzer/output/text.h"
#include "analyzer/read/input_error.h"
#include "analyzer/read/settings.h"
#include "analyzer/read/trace_folder.h"
#include "shim/format/size.h"

namespace gputrace::cli {
namespace {

namespace fs = std::filesystem;

// All but those of job control, which stop and continue this process along with the job. A fault of its own
// still ends it. Its own SIGPIPE and SIGXFSZ are blocked too: to ignore them would discard one that has come
// for the job.
sigset_t awaited_signals() {
    sigset_t signals;
    sigfillset(&signals);
    for (const int number : {SIGTSTP, SIGTTIN, SIGTTOU, SIGCONT}) sigdelset(&signals, number);
    return signals;
}

// What the terminal sends reaches the job by itself, and a second Ctrl-C means something else to it. But a
// hang-up goes only to the session's leader, and an alarm that was set before the exec only to this process.
bool is_meant_for(pid_t job, const siginfo_t& info) {
    if (info.si_code == SI_KERNEL) return info.si_signo == SIGHUP || info.si_signo == SIGALRM;
    return info.si_signo != SIGCHLD && info.si_pid != job && info.si_pid != getpid();
}

// Returns the run's folder, which the shim will create.
fs::path name_run(const std::string& program, std::string folder) {
    const std::string id =
        fmt::format("{:%Y%m%d-%H%M%S}-{:08x}", fmt::gmtime(std::time(nullptr)), std::random_device()());
    if (folder.empty()) folder = read::variable("GPUTRACE_DIR");
    if (folder.empty())
        folder = fmt::format("gputrace-{}-{}", fs::path(program).filename().string().substr(0, 40), id);
    setenv("GPUTRACE_DIR", folder.c_str(), 1);
    setenv("GPUTRACE_RUN", id.c_str(), 1);
    return fs::path(folder) / (format::kRunPrefix + id);
}

// Not posix_spawn, which leaves two of glibc's own signals ignored and cannot run a script without #!.
// Returns the pid, or -errno.
pid_t start(const std::vector<std::string>& command, const sigset_t& mask, sighandler_t on_child) {
    std::vector<char*> arguments;
    arguments.reserve(command.size() + 1);
    for (const std::string& argument : command) arguments.push_back(const_cast<char*>(argument.c_str()));
    arguments.push_back(nullptr);
    int failure[2];
    if (pipe2(failure, O_CLOEXEC) != 0) return -errno;
    const pid_t pid = fork();
    int error = errno;
    if (pid == 0) {
        std::signal(SIGCHLD, on_child);
        sigprocmask(SIG_SETMASK, &mask, nullptr);
        execvp(arguments[0], arguments.data());
        error = errno;
        _exit(write(failure[1], &error, sizeof error) < 0 ? 126 : 127);
    }
    close(failure[1]);
    const bool failed = pid < 0 || ::read(failure[0], &error, sizeof error) > 0;
    close(failure[0]);
    return failed ? -error : pid;
}

// This process is the monitor, from when the shim has made the run's folder. No fault of that ends the job.
class OwnMonitor {
public:
    explicit OwnMonitor(fs::path run_folder)
        : run_folder_(std::move(run_folder)),
          is_off_(read::skips(read::variable("GPUTRACE_SKIP"), "monitor")) {
        if (is_off_) return;
        const std::string announcement =
            fmt::format("{}-{}-{}", getpid(), monitor::own_pid_namespace(), read::this_host());
        setenv("GPUTRACE_MONITOR", announcement.c_str(), 1);
    }

    // It may have been moved.
    fs::path run_folder() const { return held_ ? held_->path() : run_folder_; }

    Time step() {
        hold_folder();
        Time pause = is_off_ && held_ ? std::chrono::hours(1) : Time(std::chrono::milliseconds(100));
        guarded([&] {
            if (monitor_) return void(pause = monitor_->step());
            const fs::path folder = monitor::live_folder_of(run_folder());
            // Until then, the shim may not have said where the live files go.
            if (access((folder / format::kSizeFile).c_str(), F_OK) != 0) return;
            if (const int claim = monitor::take_claim(folder); claim >= 0)
                monitor_.emplace(folder, claim, true);
        });
        // Until the folder is held, a move would lose it.
        return held_ || ++early_steps_ > kMostEarlySteps ? pause : Time(std::chrono::milliseconds(2));
    }

    void finish() {
        if (!monitor_) step();
        guarded([&] {
            if (monitor_) monitor_->finish();
        });
        monitor_.reset();
    }

private:
    static constexpr uint64_t kMostEarlySteps = 500;

    // If the job deletes it, its next program makes it again.
    void hold_folder() {
        if (held_ && held_->is_deleted()) {
            held_.reset();
            if (monitor_ && monitor_->has_lost_its_folder()) monitor_.reset();
        }
        if (!held_ && access(run_folder_.c_str(), F_OK) == 0) held_.emplace(run_folder_);
    }

    template <class Work>
    void guarded(Work work) {
        try {
            if (!is_off_) work();
        } catch (const std::exception& failure) {
            output::Text(std::cerr).line("gputrace: the job runs on without a monitor: {}", failure.what());
            monitor_.reset();
            is_off_ = true;
        }
    }

    fs::path run_folder_;
    std::optional<monitor::HeldFolder> held_;
    uint64_t early_steps_ = 0;
    bool is_off_;
    std::optional<monitor::Monitor> monitor_;
};

int wait_forwarding(pid_t job, const sigset_t& signals, OwnMonitor& monitor) {
    int status = 0;
    while (waitpid(job, &status, WNOHANG) == 0) {
        const auto pause = std::div(monitor.step().count(), int64_t{1'000'000'000});
        const timespec patience{pause.quot, pause.rem};
        siginfo_t info{};
        if (sigtimedwait(&signals, &info, &patience) <= 0 || !is_meant_for(job, info)) continue;
        info.si_code == SI_QUEUE ? sigqueue(job, info.si_signo, info.si_value) : kill(job, info.si_signo);
    }
    return status;
}

// To stderr, since stdout is the job's. Whatever goes wrong here, the job's status is what counts.
void give_verdict(const fs::path& folder, const std::string& program, int status) {
    output::Text text(std::cerr);
    std::error_code error;
    if (!fs::exists(folder, error)) {
        if (why_not_preloadable(program)) return;  // said at the start
        // If the folder cannot be made, the shim has said so.
        const bool had_trace_folder = fs::exists(folder.parent_path(), error);
        if (!fs::create_directories(folder, error)) return;
        fs::remove(folder, error);
        if (!had_trace_folder) fs::remove(folder.parent_path(), error);
        return text.line(
            "gputrace: no trace was written; {} may be static or setuid, which cannot be preloaded", program);
    }
    try {
        std::ostringstream printed;
        printed.copyfmt(std::cerr);
        Request request;
        request.traces = {folder};
        if (report(printed, request) == kAlarming || WIFSIGNALED(status)) {
            std::cerr << '\n' << printed.str();
        } else {
            text.line("gputrace: no errors or warnings; the trace is in {}", folder.parent_path().string());
        }
    } catch (const std::exception& failure) {
        text.line("gputrace: {}", failure.what());
    }
}

// By the same signal, so that a shell or scheduler sees what it would have; the job has left any core.
int end_like(int status) {
    if (!WIFSIGNALED(status)) return WEXITSTATUS(status);
    const rlimit no_core{0, 0};
    setrlimit(RLIMIT_CORE, &no_core);
    sigset_t only;
    sigemptyset(&only);
    sigaddset(&only, WTERMSIG(status));
    std::signal(WTERMSIG(status), SIG_DFL);
    sigprocmask(SIG_UNBLOCK, &only, nullptr);
    raise(WTERMSIG(status));
    return 128 + WTERMSIG(status);
}

}  // namespace

int run(const Job& wanted) {
    preload_shim();
    if (const auto why = why_not_preloadable(wanted.command[0]))
        output::Text(std::cerr).line("gputrace: {}", *why);
    const fs::path run_folder = name_run(wanted.command[0], wanted.folder);
    OwnMonitor monitor(run_folder);
    const std::vector<std::string> command =
        wanted.profiler.empty() ? wanted.command
                                : under_profiler(wanted.profiler, wanted.command, run_folder);

    const sigset_t signals = awaited_signals();
    sigset_t original;
    sigprocmask(SIG_BLOCK, &signals, &original);
    // If it is ignored, the kernel keeps no status.
    const pid_t job = start(command, original, std::signal(SIGCHLD, SIG_DFL));
    if (job < 0) {
        output::Text(std::cerr).line("gputrace: cannot run {}: {}", command[0], std::strerror(-job));
        return job == -ENOENT ? 127 : 126;
    }
    umask(077);
    const int status = wait_forwarding(job, signals, monitor);

    const auto now = std::chrono::duration_cast<Time>(std::chrono::steady_clock::now().time_since_epoch());
    read::write_outcome(monitor.run_folder(), {job, status, uint64_t(now.count())});
    monitor.finish();
    give_verdict(monitor.run_folder(), command[0], status);
    return end_like(status);
}

}  // namespace gputrace::cli
