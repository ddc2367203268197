#include "analyzer/monitor/snapshot.h"

#include <algorithm>
#include <deque>
#include <thread>
#include <utility>

#include "analyzer/monitor/examination.h"

namespace gputrace::monitor {
namespace {

using namespace std::chrono_literals;
using read::SeenThread;

constexpr uint64_t kShortest = kSecond * 3 / 10;
constexpr uint64_t kLongestForRunners = kSecond * 3 / 2;

void watch(std::deque<Examination>& examinations, const Brief& brief) {
    const Monotonic began = monotonic_now();
    const uint64_t longest = brief.is_requested
                                 ? kLongestForRunners
                                 : std::clamp(brief.patience / 4, kSecond * 5 / 2, 15 * kSecond);
    for (bool wants_more = true; !has_pending_stop();) {
        const uint64_t elapsed = monotonic_now() - began;
        if (elapsed >= longest || (elapsed >= kShortest && !wants_more)) return;
        std::this_thread::sleep_for(elapsed < kLongestForRunners ? 12ms : 100ms);
        wants_more = false;
        for (Examination& examination : examinations) {
            for (Subject& subject : examination.subjects) {
                subject.observe();
                wants_more = wants_more || subject.wants_more(brief.waits_for_sleepers);
            }
        }
    }
}

// Naming the stacks is what costs, so it is not done for a job whose main threads are all at work.
bool is_worth_naming(const Examination& examination, const Member& member) {
    return std::ranges::any_of(
               examination.seen.threads,
               [&](const SeenThread& thread) {
                   return (thread.tid == member.header.pid && thread.activity != Activity::computing) ||
                          member.threads.at(thread.tid).device_call != 0;
               }) ||
           std::ranges::count(examination.seen.threads, member.header.pid, &SeenThread::tid) == 0 ||
           std::ranges::any_of(examination.subjects, &Subject::is_in_compiler);
}

Monotonic quiet_since(const read::Snapshot& snapshot, const Roster& roster, const Brief& brief) {
    Monotonic progress = brief.progress;
    for (const read::SeenProcess& process : snapshot.processes) {
        for (const SeenThread& thread : process.threads) {
            if (thread.activity == Activity::computing) return 0;
            const bool is_still = thread.activity == Activity::blocked && !thread.is_timed;
            // A loop is given its full time, however soon the user asks.
            const bool is_main = roster.members().contains(thread.tid);
            const bool is_young_loop =
                brief.patience < brief.stall &&
                (thread.activity == Activity::spinning || (thread.activity == Activity::polling && is_main));
            progress = std::max({progress, roster.pulse_of(thread.tid)->computed,
                                 is_still || is_young_loop ? thread.since : 0});
        }
    }
    return progress;
}

}  // namespace

Taken take_snapshot(const std::filesystem::path& folder, const Roster& roster, const Brief& brief,
                    read::Snapshot& snapshot) {
    read::Recording recording({read::choose_run(folder, "")});
    symbols::OwnCodeOfRun own_code(recording);
    SymbolCache symbols;
    std::deque<Examination> examinations;
    std::vector<const Member*> members;
    for (read::Image& image : recording.images) {
        const auto member = roster.members().find(image.file.header.pid);
        if (member == roster.members().end() || member->second.header.image != image.file.header.image)
            continue;
        members.push_back(&member->second);
        examinations.emplace_back(member->second, image, own_code.of(image), brief, symbols);
    }
    watch(examinations, brief);
    if (has_pending_stop()) return Taken::thread_did_not_stop;

    Descriptors descriptors;
    Outsiders outsiders(roster);
    bool is_wanted = brief.is_requested;
    bool has_lost_thread = false;
    for (size_t i = 0; i < members.size(); ++i) {
        examinations[i].conclude(roster, descriptors, outsiders, snapshot);
        is_wanted = is_wanted || (!brief.is_tentative && is_worth_naming(examinations[i], *members[i]));
        has_lost_thread = has_lost_thread ||
                          examinations[i].subjects.size() + 1 < members[i]->threads.size() ||
                          examinations[i].subjects.empty();
    }
    snapshot.time = monotonic_now();
    snapshot.patience = brief.patience;
    // It is being killed, or is moving again.
    const auto has_gone = [&](const Member* member) {
        const std::optional<Status> status = status_of(member->header.pid);
        return (!status || status->resident == 0) && snapshot.time - member->admitted > brief.patience &&
               (!status || status->threads <= 1 || status->state != 'Z');
    };
    if (std::ranges::any_of(members, has_gone)) return Taken::job_changed;
    if (!is_wanted && std::ranges::none_of(examinations, &Examination::may_wait_aloud)) {
        for (const Examination& examination : examinations) examination.add_glimpse(snapshot);
        return Taken::nothing_is_stuck;
    }
    for (Examination& examination : examinations) {
        examination.add_names(roster, descriptors);
        is_wanted = is_wanted || std::ranges::any_of(examination.seen.threads, &SeenThread::waits_aloud);
        snapshot.processes.push_back(std::move(examination.seen));
    }
    if (!is_wanted) {
        snapshot.processes.clear();
        return Taken::nothing_is_stuck;
    }
    // One that began after the last sample has not been looked at, and may be the one that all wait for.
    const auto has_new_thread = [](const Member* member) {
        const std::optional<Status> status = status_of(member->header.pid);
        return status && status->threads > member->threads.size();
    };
    snapshot.quiet_since = has_lost_thread || std::ranges::any_of(members, has_new_thread)
                               ? 0
                               : quiet_since(snapshot, roster, brief);
    return Taken::snapshot;
}

}  // namespace gputrace::monitor
