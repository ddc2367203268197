#include "analyzer/monitor/looks.h"

#include <algorithm>
#include <utility>

#include "analyzer/read/image_file.h"

namespace gputrace::monitor {
namespace {

constexpr size_t kMostKept = 6;
constexpr uint64_t kMostBackoff = 16;
constexpr unsigned kMostFollowUps = 3;
constexpr unsigned kMostOnCredit = 2;
constexpr uint64_t kStallsWithoutStops = 60;

// A snapshot may use this fraction of a core. With a short GPUTRACE_STALL, the user has asked for more.
constexpr uint64_t kCostFactor = 400;
constexpr uint64_t kShortStall = 10 * kSecond;

bool matters(const Member& member, int32_t tid, const Pulse& pulse) {
    return tid == member.header.pid || pulse.device_call != 0;
}

// True if what one of them prints had been taken for progress.
bool note_those_waiting_aloud(const read::Snapshot& snapshot, Roster& roster) {
    bool is_news = false;
    for (const read::SeenProcess& process : snapshot.processes) {
        for (const read::SeenThread& thread : process.threads)
            is_news =
                roster.note_waiting_aloud(thread.tid, thread.waits_aloud ? snapshot.time : 0) || is_news;
    }
    return is_news;
}

}  // namespace

Looks::Looks(read::MonitorFiles files, read::Journal& journal, uint64_t stall)
    : files_(std::move(files)), journal_(journal), stall_(stall) {}

bool Looks::compare(const Roster& roster) {
    bool has_changed = false;
    for (Kept& kept : kept_) has_changed = compare(kept, roster) || has_changed;
    if (has_changed) write_to_journal();
    return has_changed;
}

bool Looks::compare(Kept& kept, const Roster& roster) {
    constexpr double kIdle = 0.05;
    const Monotonic now = monotonic_now();
    const size_t moved_before = kept.look.moved.size();
    bool has_progress = roster.last_progress() > kept.time;
    std::erase_if(kept.threads, [&](const Expected& thread) {
        const Pulse* pulse = roster.pulse_of(thread.tid);
        bool has_moved =
            pulse == nullptr || (pulse->progressed() > kept.time && !thread.is_expected_to_write);
        if (!has_moved && pulse->counters.runtime > thread.runtime) {
            const double share =
                double(pulse->counters.runtime - thread.runtime) / double(now - kept.time + kSecond);
            const bool was_still =
                thread.activity == Activity::blocked || thread.activity == Activity::stopped;
            has_moved =
                thread.activity == Activity::spinning
                    ? now - pulse->ran > journal_.interval + 2 * kSecond
                    : (was_still && !thread.is_timed) || (was_still && share > kIdle) || share > 10 * kIdle;
            if (was_still && thread.is_main && !has_moved && &kept == &kept_.back() && !has_sleeper_woken_) {
                has_sleeper_woken_ = true;
                again_at_ = std::min(again_at_, now);
            }
        }
        if (!has_moved) return false;
        kept.look.moved.emplace_back(thread.tid, now);
        kept.has_main_moved = kept.has_main_moved || thread.is_main;
        has_progress = has_progress || thread.is_main;
        return true;
    });
    const bool has_ended = has_progress && kept.look.progress == 0;
    if (has_ended) kept.look.progress = now;
    return has_ended || kept.look.moved.size() != moved_before;
}

bool Looks::is_any_idle(const Roster& roster, Monotonic now) const {
    for (const auto& [pid, member] : roster.members()) {
        for (const auto& [tid, pulse] : member.threads) {
            if (matters(member, tid, pulse) && now - pulse.idle_since() >= stall_) return true;
        }
    }
    return false;
}

// A snapshot is due when a main thread has done no work for GPUTRACE_STALL, or none but print. It is repeated
// at ever longer intervals, and at once when something new has lasted that long: the whole job's quiet, or a
// main thread's wait.
bool Looks::is_due(const Roster& roster) const {
    const Monotonic now = monotonic_now();
    const auto has_just_lasted = [&](Monotonic since) {
        return now - since >= stall_ && since + stall_ > began_;
    };
    bool is_any_quiet = false;
    bool has_any_run = false;
    bool has_work_stopped = false;
    bool is_new = has_just_lasted(roster.last_progress());
    for (const auto& [pid, member] : roster.members()) {
        for (const auto& [tid, pulse] : member.threads) {
            has_any_run = has_any_run || pulse.ran > began_;
            if (tid == pid && now - pulse.laboured >= stall_) {
                is_any_quiet = true;
                is_new = is_new || has_just_lasted(pulse.laboured);
            }
            if (!matters(member, tid, pulse) || now - pulse.idle_since() < stall_) continue;
            is_any_quiet = true;
            const bool has_stopped = has_just_lasted(pulse.ran) ||
                                     (pulse.device_call != 0 && has_just_lasted(pulse.in_device_call_since));
            is_new = is_new || has_just_lasted(pulse.ran) ||
                     (pulse.device_call != 0 && has_just_lasted(pulse.idle_since()));
            has_work_stopped = has_work_stopped || (has_stopped && pulse.computed >= began_);
        }
    }
    const bool is_repeated = now >= again_at_ && (has_any_run || follow_ups_ != 0 || kept_.empty());
    // The whole job's first quiet is what the monitor is for, whatever the last snapshot cost.
    const bool is_affordable =
        now >= not_before_ || has_just_lasted(roster.last_progress()) || follow_ups_ != 0;
    // A job that computes and writes nothing has no such moment, but a thread that was at work stops.
    if (has_work_stopped && on_credit_ < kMostOnCredit) return true;
    return is_any_quiet && (is_new || is_repeated) && is_affordable;
}

Brief Looks::begin(const Roster& roster, bool is_requested) {
    constexpr uint64_t kPatienceOnRequest = 2 * kSecond;
    if (roster.last_progress() > began_ && monotonic_now() - roster.last_progress() >= stall_) backoff_ = 1;
    began_ = monotonic_now();
    on_credit_ = began_ >= not_before_ ? 0 : on_credit_ + (follow_ups_ == 0 && !is_requested ? 1 : 0);
    ++count_;
    is_open_ = true;
    write_to_journal();
    return {stall_,
            is_requested ? std::min(stall_, kPatienceOnRequest) : stall_,
            roster.last_progress(),
            is_requested,
            has_sleeper_woken_ && !is_requested,
            began_ >= may_stop_from_,
            latest_ ? &*latest_ : nullptr,
            !is_requested && !is_any_idle(roster, began_)};
}

void Looks::end(const Inspector::Result& result, Roster& roster) {
    Taken taken = result.taken;
    const Monotonic now = monotonic_now();
    is_open_ = false;
    not_before_ = stall_ < kShortStall ? 0 : now + result.cost * kCostFactor;
    again_at_ = now + stall_ * backoff_;
    backoff_ = std::min(2 * backoff_, kMostBackoff);
    const unsigned follow_ups = std::exchange(follow_ups_, 0);
    if (taken == Taken::thread_did_not_stop) may_stop_from_ = now + kStallsWithoutStops * stall_;
    if (taken == Taken::nothing_is_stuck) {
        for (const auto& [pid, member] : roster.members()) {
            roster.note_computing(pid, now);
            roster.note_waiting_aloud(pid, 0);
        }
        keep({now, stall_, 0, {}, {}}, roster);
    }
    try {
        // It is saved before the verdict is worked out, and so survives a failure of that.
        if (taken == Taken::snapshot) keep(read::load_snapshot(files_.snapshot(count_)), roster);
    } catch (const read::DamagedFile&) {
        taken = Taken::failed;
    }
    if (result.alarm != 0 && !kept_.empty() && kept_.back().look.number == count_) {
        read::Look& look = kept_.back().look;
        look.has_alarm = true;
        look.is_proved = look.is_proved || result.is_proved;
        look.may_be_idleness = result.may_be_idleness;
    }
    const auto is_unconfirmed = [&](const read::SeenProcess& process) {
        return std::ranges::any_of(process.threads, [&](const read::SeenThread& thread) {
            return (thread.activity == Activity::spinning || thread.activity == Activity::polling) &&
                   latest_->time - thread.since < stall_ &&
                   (thread.activity == Activity::spinning || roster.members().contains(thread.tid));
        });
    };
    const bool is_undecided = taken == Taken::snapshot && latest_->quiet_since != 0 &&
                              (latest_->time - latest_->quiet_since < stall_ ||
                               std::ranges::any_of(latest_->processes, is_unconfirmed));
    const bool has_lost_progress = taken == Taken::snapshot && note_those_waiting_aloud(*latest_, roster);
    const bool is_spoilt = taken == Taken::job_changed || taken == Taken::thread_did_not_stop;
    if ((is_undecided || is_spoilt || has_lost_progress) && follow_ups < kMostFollowUps) {
        follow_ups_ = follow_ups + 1;
        backoff_ = 1;
        const Monotonic lasts_at = is_undecided && !has_lost_progress ? latest_->quiet_since + stall_ : 0;
        again_at_ = std::max(now + std::min(stall_ / 4, 5 * kSecond), lasts_at);
    }
    write_to_journal();
}

void Looks::keep(read::Snapshot snapshot, Roster& roster) {
    Kept fresh{{count_, 0, {}}, snapshot.time, snapshot.is_stall(), false, false, {}};
    for (const read::SeenProcess& process : snapshot.processes) {
        for (const read::SeenThread& thread : process.threads) {
            fresh.has_compilation = fresh.has_compilation || thread.is_compiling;
            if (thread.activity == Activity::computing) {
                roster.note_computing(thread.tid, snapshot.time);
                continue;
            }
            const bool is_main = roster.members().contains(thread.tid);
            fresh.threads.push_back({thread.tid, is_main, thread.activity, thread.is_timed,
                                     thread.loop_never_ends && !is_main, thread.runtime});
        }
    }
    // What the new one contradicts has ended by now.
    for (Kept& kept : kept_) {
        if (snapshot.quiet_since == 0 && kept.look.progress == 0) kept.look.progress = snapshot.time;
        std::erase_if(kept.threads, [&](const Expected& thread) {
            const Pulse* pulse = roster.pulse_of(thread.tid);
            if (pulse == nullptr || pulse->computed < snapshot.time) return false;
            kept.look.moved.emplace_back(thread.tid, snapshot.time);
            kept.has_main_moved = kept.has_main_moved || thread.is_main;
            return true;
        });
    }
    if (snapshot.quiet_since == 0) has_sleeper_woken_ = has_sleeper_woken_ && snapshot.processes.empty();
    if (!snapshot.processes.empty()) kept_.push_back(std::move(fresh));
    latest_ = std::move(snapshot);
    evict();
}

// A snapshot that a later one only repeats goes at once. Of the rest, hangs, compilations and stalls stay
// longest.
void Looks::evict() {
    const auto drop = [&](const auto& kept) {
        std::error_code ignored;
        std::filesystem::remove(files_.snapshot(kept->look.number), ignored);
        kept_.erase(kept);
    };
    if (kept_.size() >= 2 && kept_.back().look.number == count_) {
        const auto before = kept_.end() - 2;
        const bool has_ended = before->is_stall ? before->look.progress != 0 : before->has_main_moved;
        if (!has_ended && (!before->has_compilation || kept_.back().has_compilation)) {
            read::Look& look = kept_.back().look;
            look.has_alarm = before->look.has_alarm;
            look.is_proved = before->look.is_proved;
            look.may_be_idleness = before->look.may_be_idleness;
            drop(before);
        }
    }
    if (kept_.size() <= kMostKept) return;
    const auto worth = [](const Kept& kept) {
        return kept.has_compilation || kept.look.is_proved ? 2 : kept.is_stall ? 1 : 0;
    };
    drop(std::min_element(kept_.begin(), kept_.end() - 2,
                          [&](const Kept& a, const Kept& b) { return worth(a) < worth(b); }));
}

bool Looks::is_stalled() const {
    return !kept_.empty() && kept_.back().is_stall && kept_.back().look.progress == 0;
}

void Looks::write_to_journal() {
    journal_.looks.clear();
    for (const Kept& kept : kept_) journal_.looks.push_back(kept.look);
    if (is_open_) journal_.looks.push_back({count_, 0, {}});
}

}  // namespace gputrace::monitor
