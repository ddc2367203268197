#include "analyzer/monitor/inspector.h"

#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <iostream>
#include <sstream>
#include <utility>

#include "analyzer/diagnoses/hangs.h"
#include "analyzer/model/build_run.h"
#include "analyzer/output/views.h"

namespace gputrace::monitor {
namespace {

constexpr uint64_t kDeadline = 120 * kSecond;

uint64_t nanoseconds(timeval time) { return time.tv_sec * kSecond + time.tv_usec * 1000; }

}  // namespace

Inspector::Inspector(const HeldFolder& folder, read::MonitorFiles files, int claim, bool prints)
    : folder_(folder),
      files_(std::move(files)),
      claim_(claim),
      prints_(prints),
      result_(static_cast<Result*>(
          mmap(nullptr, sizeof(Result), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0))) {
    if (result_ == MAP_FAILED) throw std::bad_alloc();
}

Inspector::~Inspector() {
    abandon();
    munmap(result_, sizeof(Result));
}

void Inspector::start(const Roster& roster, const Brief& brief, uint64_t number) {
    *result_ = {};
    is_busy_ = true;
    deadline_ = monotonic_now() + kDeadline;
    child_ = fork();
    if (child_ != 0) return;
    close(claim_);
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    const rlimit no_core{0, 0};
    setrlimit(RLIMIT_CORE, &no_core);
    std::signal(SIGXFSZ, SIG_IGN);
    // Ctrl-Z must not leave it stopped while it has a thread stopped.
    std::signal(SIGTSTP, SIG_IGN);
    // If memory runs out, it is the one to go.
    if (std::FILE* score = std::fopen("/proc/self/oom_score_adj", "we")) {
        std::fputs("1000", score);
        std::fclose(score);
    }
    try {
        inspect(roster, brief, number);
    } catch (const std::exception&) {
        _exit(1);
    }
    _exit(0);
}

void Inspector::inspect(const Roster& roster, const Brief& brief, uint64_t number) const {
    read::Snapshot snapshot;
    const Taken taken = take_snapshot(files_.folder, roster, brief, snapshot);
    if (taken == Taken::snapshot && !read::save(files_.snapshot(number), snapshot)) return;
    if (taken == Taken::nothing_is_stuck && !snapshot.processes.empty())
        read::save(files_.glimpse(), snapshot);
    result_->taken = taken;
    if (taken == Taken::snapshot && !brief.is_requested) give_verdict();
}

// Printed once for each hang, and never for a job that is only slow or idle.
void Inspector::give_verdict() const {
    const read::Recording recording({read::choose_run(folder_.path(), "")});
    const Run run = build_run(recording);
    const Findings findings = verdict(run, Scope::one_host);
    const auto hang = std::ranges::find_if(findings, is_about_a_hang);
    if (hang == findings.end() && !run.stall) return;
    std::ostringstream text;
    output::show_report(text, {}, run, findings);
    read::save(files_.verdict(), text.str());
    if (hang == findings.end()) return;
    result_->is_proved = hang->severity == Severity::error;
    result_->may_be_idleness = hang->may_be_idleness;
    std::string identity = hang->kind;
    for (const Party& culprit : hang->culprits)
        identity += culprit.stack.call_site() != nullptr ? culprit.stack.call_site()->function : "";
    result_->alarm = std::hash<std::string>()(identity) | 1;
    if (!prints_ || printed_.contains(result_->alarm)) return;
    std::ostringstream coloured;
    coloured.copyfmt(std::cerr);
    output::show_report(coloured, {}, run, findings);
    std::cerr << "\ngputrace: the job has stalled, and is left running.\n\n" + coloured.str() << std::flush;
}

std::optional<Inspector::Result> Inspector::poll() {
    if (!is_busy_) return std::nullopt;
    rusage usage{};
    if (child_ > 0 && wait4(child_, nullptr, WNOHANG, &usage) == 0) {
        if (monotonic_now() > deadline_) kill(child_, SIGKILL);
        return std::nullopt;
    }
    is_busy_ = false;
    printed_.insert(result_->alarm);
    result_->cost = nanoseconds(usage.ru_utime) + nanoseconds(usage.ru_stime);
    return *result_;
}

// Without waiting: it can be stuck on a process that is.
void Inspector::abandon() {
    if (std::exchange(is_busy_, false) && child_ > 0) kill(child_, SIGKILL);
}

}  // namespace gputrace::monitor
