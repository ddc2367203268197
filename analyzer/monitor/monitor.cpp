#include "analyzer/monitor/monitor.h"

#include <fmt/format.h>
#include <spdlog/logger.h>
#include <spdlog/sinks/rotating_file_sink.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <utility>

#include "analyzer/monitor/claim.h"
#include "analyzer/monitor/gpus.h"
#include "analyzer/monitor/held_folder.h"
#include "analyzer/monitor/host.h"
#include "analyzer/monitor/housekeeping.h"
#include "analyzer/monitor/inspector.h"
#include "analyzer/monitor/looks.h"
#include "analyzer/monitor/mirror.h"
#include "analyzer/read/settings.h"

namespace gputrace::monitor {
namespace {

namespace fs = std::filesystem;

constexpr uint64_t kMillisecond = kSecond / 1000;

// Long enough for a child that was just spawned to show itself, after its parent has gone.
constexpr uint64_t kLinger = 400 * kMillisecond;

std::string monitor_name() { return fmt::format("{}-{}", host_in_file_names(), getpid()); }

spdlog::logger open_log(const fs::path& path) {
    constexpr size_t kLargest = 64 << 10;
    spdlog::logger log("monitor");
    log.set_error_handler(
        [](const std::string&) {});  // a full disk is no reason to write to the job's terminal
    try {
        log.sinks().push_back(std::make_shared<spdlog::sinks::rotating_file_sink_st>(path, kLargest, 1));
    } catch (const spdlog::spdlog_ex&) {  // NOLINT(bugprone-empty-catch): it works without a log
    }
    log.flush_on(spdlog::level::info);
    return log;
}

uint64_t cpu_time() {
    timespec used{};
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &used);
    return used.tv_sec * kSecond + used.tv_nsec;
}

// A chore that recurs at its interval, or less often where it would use more than a thousandth of a core.
class Chore {
public:
    Chore(uint64_t interval, uint64_t longest) : interval_(interval), longest_(longest) {}

    template <class Work>
    bool if_due(Work work) {
        if (monotonic_now() < next_) return false;
        const uint64_t before = cpu_time();
        work();
        stretched_ = std::clamp((cpu_time() - before) * 1000, interval_, std::max(interval_, longest_));
        next_ = monotonic_now() + stretched_;
        return true;
    }
    void hasten() { next_ = 0; }
    uint64_t interval() const { return std::max(interval_, stretched_); }

private:
    uint64_t interval_;
    uint64_t longest_;
    uint64_t stretched_ = 0;
    Monotonic next_ = 0;
};

}  // namespace

class Monitor::State {
public:
    State(const fs::path& folder, int claim, bool prints)
        : folder_(folder),
          files_{folder_.alias(), monitor_name()},
          claim_(claim),
          log_(open_log(files_.log())),
          roster_(files_.folder, journal_),
          looks_(files_, journal_, stall_),
          inspector_(folder_, files_, claim, prints),
          mirror_(folder),
          housekeeping_(files_.folder) {
        log_.info("watching; a stall is {} s without progress", double(stall_) / kSecond);
    }
    State(const State&) = delete;
    State& operator=(const State&) = delete;
    ~State() { close(claim_); }

    uint64_t step() {
        notice_files();
        ending_.if_due([&] { notice_ends(); });
        if (!roster_.is_empty()) occupied_ = monotonic_now();
        collect_snapshot();
        if (is_requested_ && !inspector_.is_busy()) sampling_.hasten();
        checking_calls_.if_due([&] { roster_.check_device_calls(); });
        if (sampling_.if_due([&] { sample(); }) && !inspector_.is_busy()) consider_snapshot();
        if (is_changed_) saving_.hasten();
        saving_.if_due([&] { save(); });
        housekeeping_.tidy_if_due();
        mirror_.copy_if_due();
        return inspector_.is_busy() || roster_.members().empty()
                   ? 50 * kMillisecond
                   : std::min(250 * kMillisecond, sampling_.interval());
    }

    // A step can itself take longer than the lingering, on a busy machine.
    bool is_over() const {
        return has_lost_its_folder() || (roster_.is_empty() && monotonic_now() - occupied_ > kLinger);
    }

    bool has_lost_its_folder() const { return folder_.is_deleted(); }

    void finish() {
        inspector_.abandon();
        roster_.discover();
        notice_ends();
        housekeeping_.tidy_if_due();
        sample();
        has_finished_ = true;
        save();
        log_.info("done");
        mirror_.finish();
    }

private:
    // A folder's time is coarse, so it is listed again for as long as that is recent.
    void notice_files() {
        struct stat status {};
        stat(files_.folder.c_str(), &status);
        const uint64_t changed = status.st_mtim.tv_sec * kSecond + status.st_mtim.tv_nsec;
        if (std::exchange(folder_time_, changed) != changed) listings_owed_ = 2;
        if (roster_.members().empty()) listing_.hasten();
        if (listings_owed_ != 0 || roster_.members().empty()) {
            if (listing_.if_due([&] { roster_.discover(); }) && listings_owed_ != 0) --listings_owed_;
            is_requested_ = access(request_in(files_.folder).c_str(), F_OK) == 0;
        }
    }

    void notice_ends() {
        const Roster::Departures departures = roster_.notice_ends();
        for (const fs::path& file : departures.files) housekeeping_.notice_end(file);
        if (!departures.has_death) return;
        log_.info("a process ended without exiting; {} are left", roster_.members().size());
        sample();
        save();
        mirror_.copy_now();
    }

    void sample() {
        const bool was_stalled = looks_.is_stalled();
        roster_.sample();
        journal_.interval = sampling_.interval();
        is_changed_ = looks_.compare(roster_) || is_changed_;
        if (was_stalled && !looks_.is_stalled()) log_.info("the stall has ended");
        const auto uses_cuda = [](const auto& member) { return member.second.header.uses_cuda != 0; };
        if (!gpus_ && std::ranges::any_of(roster_.members(), uses_cuda))
            gpus_.emplace(Time(std::min(stall_ / 2, 15 * kSecond)));
    }

    // Just after a sample.
    void consider_snapshot() {
        // Of the dying there is nothing to see.
        if (is_requested_ && roster_.members().empty() && !roster_.is_empty()) answer();
        if (roster_.members().empty() || (!is_requested_ && !looks_.is_due(roster_))) return;
        // A process that it does not know of yet would pass for one outside the job.
        const bool has_newcomers = roster_.discover();
        notice_ends();
        if (has_newcomers) roster_.sample();
        const Brief brief = looks_.begin(roster_, is_requested_);
        is_answering_ = is_requested_;
        save();
        inspector_.start(roster_, brief, looks_.number());
    }

    void collect_snapshot() {
        const std::optional<Inspector::Result> result = inspector_.poll();
        if (!result) return;
        looks_.end(*result, roster_);
        constexpr const char* kOutcomes[] = {"failed", "taken", "not needed: the job is at work",
                                             "dropped: a process ended meanwhile",
                                             "dropped: a thread did not stop in time"};
        log_.info("snapshot {} {}{}", looks_.number(), kOutcomes[size_t(result->taken)],
                  looks_.is_stalled() ? "; the job has stalled" : "");
        sample();
        save();
        if (result->taken == Taken::snapshot) mirror_.copy_now();
        if (std::exchange(is_answering_, false)) answer();
    }

    void answer() {
        unlink(request_in(files_.folder).c_str());
        is_requested_ = false;
    }

    void save() {
        if (gpus_) journal_.gpus = gpus_->latest();
        is_changed_ = false;
        journal_.due = has_finished_ ? 0 : monotonic_now() + 4 * saving_.interval() + 2 * kSecond;
        read::save(files_.journal(), journal_);
    }

    const uint64_t stall_ = read::stall_time(read::variable("GPUTRACE_STALL")).count();
    HeldFolder folder_;
    read::MonitorFiles files_;
    int claim_;
    spdlog::logger log_;
    read::Journal journal_;
    Roster roster_;
    Looks looks_;
    Inspector inspector_;
    Mirror mirror_;
    Housekeeping housekeeping_;
    std::optional<GpuSampler> gpus_;

    Chore listing_{0, kSecond};
    Chore ending_{std::min(stall_ / 5, 500 * kMillisecond), kSecond};
    Chore sampling_{std::clamp(stall_ / 10, 50 * kMillisecond, 5 * kSecond), stall_ / 4};
    Chore checking_calls_{stall_ / 4, stall_ / 2};
    Chore saving_{std::min(stall_, 15 * kSecond), 60 * kSecond};
    Monotonic occupied_ = monotonic_now();
    uint64_t folder_time_ = 0;
    unsigned listings_owed_ = 0;
    bool is_requested_ = false;
    bool is_answering_ = false;
    bool is_changed_ = false;
    bool has_finished_ = false;
};

Monitor::Monitor(const fs::path& live_folder, int claim, bool prints)
    : state_(std::make_unique<State>(live_folder, claim, prints)) {}
Monitor::~Monitor() = default;
std::chrono::nanoseconds Monitor::step() { return std::chrono::nanoseconds(state_->step()); }
bool Monitor::is_over() const { return state_->is_over(); }
bool Monitor::has_lost_its_folder() const { return state_->has_lost_its_folder(); }
void Monitor::finish() { state_->finish(); }

}  // namespace gputrace::monitor
