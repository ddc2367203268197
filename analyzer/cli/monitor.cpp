// `gputrace monitor`, which the shim starts with the claim as descriptor 3.
#include "analyzer/monitor/monitor.h"

#include <fcntl.h>
#include <sys/resource.h>
#include <sys/stat.h>

#include <csignal>
#include <thread>

#include "analyzer/cli/commands.h"
#include "analyzer/monitor/claim.h"
#include "analyzer/read/input_error.h"

namespace gputrace::cli {
namespace {

volatile std::sig_atomic_t is_told_to_end = 0;

// What it has inherited from the thread that started it is the job's, and not meant for it.
void shed_inheritance() {
    umask(077);
    for (const auto resource : {RLIMIT_AS, RLIMIT_DATA, RLIMIT_NOFILE, RLIMIT_NPROC, RLIMIT_CPU}) {
        rlimit limit{};
        getrlimit(resource, &limit);
        limit.rlim_cur = limit.rlim_max;
        setrlimit(resource, &limit);
    }
    std::signal(SIGCHLD, SIG_DFL);
    // A scheduler sends some of these to every process of a job, as a warning.
    for (const int number : {SIGHUP, SIGINT, SIGUSR1, SIGUSR2, SIGPIPE, SIGXFSZ})
        std::signal(number, SIG_IGN);
    std::signal(SIGTERM, [](int) { is_told_to_end = 1; });
    sigset_t none;
    sigemptyset(&none);
    sigprocmask(SIG_SETMASK, &none, nullptr);
}

}  // namespace

int monitor(const std::string& run_folder) {
    constexpr int kClaim = 3;
    if (fcntl(kClaim, F_SETFD, FD_CLOEXEC) != 0 || !monitor::is_claimed(run_folder))
        throw InputError(
            "the recorder starts the monitor by itself; `gputrace report` looks at a running job");
    shed_inheritance();
    monitor::Monitor watcher(run_folder, kClaim, false);
    for (;;) {
        const std::chrono::nanoseconds pause = watcher.step();
        if (watcher.is_over() || is_told_to_end != 0) break;
        std::this_thread::sleep_for(pause);
    }
    watcher.finish();
    return kHealthy;
}

}  // namespace gputrace::cli
