#include "analyzer/model/monitor_journal.h"

#include <sys/wait.h>

#include <algorithm>
#include <csignal>
#include <set>

#include "analyzer/model/endings.h"
#include "analyzer/model/scripts.h"
#include "analyzer/model/stack_kinds.h"

namespace gputrace {
namespace {

using namespace std::chrono_literals;
using Kind = Ending::Kind;

constexpr size_t kMostSnapshots = 16;
constexpr Time kTeardown = 90s;

// A handler or a shell turns the signal into a status.
bool was_signalled(const Ending& ending) {
    return ending.kind == Kind::killed || ending.kind == Kind::unknown ||
           (ending.kind == Kind::exited && ending.code > 128 && ending.code < 128 + SIGSYS);
}

}  // namespace

MonitorJournal::MonitorJournal(const read::Recording& recording, const Directory& directory, Run& run,
                               read::MonitorFiles files)
    : recording_(recording),
      directory_(directory),
      run_(run),
      files_(std::move(files)),
      journal_(read::load_journal(files_.journal())) {}

void MonitorJournal::add_processes() {
    for (const read::WatchedProcess& watched : journal_.processes) {
        const std::optional<ProcessId> id = directory_.process(watched.image);
        if (!id) continue;
        clock_ = &recording_.images[size_t(*id)].clock;
        Process& process = run_.processes[size_t(*id)];
        for (const read::UsageSample& sample : watched.usage)
            process.usage.push_back({time(sample.time), Time(sample.cpu & INT64_MAX), sample.resident,
                                     sample.threads, sample.descriptors});
        add_end(watched, process.ending);
        if (watched.ended != 0) end_ = std::max(end_, time(watched.ended));
    }
    run_.watch.gpus.insert(run_.watch.gpus.end(), journal_.gpus.begin(), journal_.gpus.end());
}

void MonitorJournal::add_glimpses() const {
    std::error_code ignored;
    if (clock_ == nullptr || !std::filesystem::exists(files_.glimpse(), ignored)) return;
    const read::Snapshot glimpse = read::load_snapshot(files_.glimpse());
    for (const read::SeenProcess& process : glimpse.processes) {
        const std::optional<ProcessId> id = directory_.process(process.image);
        if (id && !process.threads.empty())
            run_.watch.glimpses.push_back({run_.adopt(*id, process.threads[0].stack),
                                           time(process.threads[0].since), time(glimpse.time)});
    }
}

std::vector<KeptSnapshot> MonitorJournal::snapshots() const {
    if (clock_ == nullptr) return {};
    std::vector<KeptSnapshot> all;
    for (const read::Look& look : journal_.looks) {
        if (std::optional<KeptSnapshot> taken = load(look)) all.push_back(std::move(*taken));
        if (all.size() == kMostSnapshots) break;
    }
    for (size_t i = 0; i < all.size(); ++i) {
        const bool is_last = i + 1 == all.size();
        // A later one that was taken before anything moved shows the same standstill, and more of it.
        all[i].is_superseded = !is_last && first_move(all[i]) > time(all[i + 1].snapshot.time);
        all[i].is_broken_off = !all[i].is_superseded && is_broken_off(all[i], std::span(all).subspan(i + 1));
    }
    return all;
}

std::map<ProcessId, Time> MonitorJournal::watched_until() const {
    std::map<ProcessId, Time> times;
    for (const read::WatchedProcess& watched : journal_.processes) {
        if (const std::optional<ProcessId> id = directory_.process(watched.image))
            times[*id] = journal_.due == 0 || watched.ended != 0 ? Time::max() : time(journal_.due);
    }
    return times;
}

Time MonitorJournal::lag() const {
    return Time(std::min<uint64_t>(journal_.interval, Time(60s).count())) + 1s;
}

void MonitorJournal::add_end(const read::WatchedProcess& watched, Ending& ending) const {
    if (ending.kind == Kind::unknown && watched.by_oom_killer)
        ending = {Kind::killed, SIGKILL, time(watched.ended)};
    if (ending.kind == Kind::unknown && watched.wait_status > 0 && WIFSIGNALED(watched.wait_status))
        ending = {Kind::killed, WTERMSIG(watched.wait_status), time(watched.ended)};
    if (ending.kind == Kind::unknown && watched.ended != 0)
        ending.time = std::max(ending.time, time(watched.ended) - 1s);
    if (ending.kind != Kind::killed || watched.ended == 0) return;
    // Its parent may have been in no hurry to ask.
    ending.time = std::min(ending.time, time(watched.ended));
    ending.by_oom_killer = watched.by_oom_killer && ending.code == SIGKILL;
}

std::optional<KeptSnapshot> MonitorJournal::load(const read::Look& look) const {
    std::error_code ignored;
    if (!std::filesystem::exists(files_.snapshot(look.number), ignored)) return std::nullopt;  // not yet
    KeptSnapshot taken{look, read::load_snapshot(files_.snapshot(look.number))};
    std::erase_if(taken.snapshot.processes,
                  [&](const read::SeenProcess& process) { return !directory_.process(process.image); });
    return taken;
}

std::optional<Time> MonitorJournal::first_move(const KeptSnapshot& taken) const {
    std::set<int32_t> pids;
    for (const read::SeenProcess& process : taken.snapshot.processes)
        pids.insert(run_[*directory_.process(process.image)].pid);
    read::Monotonic first =
        taken.snapshot.quiet_since != 0 && taken.look.progress != 0 ? taken.look.progress : UINT64_MAX;
    for (const auto& [tid, moved] : taken.look.moved) {
        if (pids.contains(tid)) first = std::min(first, moved);
    }
    return first == UINT64_MAX ? std::nullopt : std::optional(time(first));
}

template <class Test>
bool MonitorJournal::any_lasting_main(const KeptSnapshot& taken, Test test) const {
    return std::ranges::any_of(taken.snapshot.processes, [&](const read::SeenProcess& process) {
        const auto main = std::ranges::find(process.threads, run_[*directory_.process(process.image)].pid,
                                            &read::SeenThread::tid);
        return main != process.threads.end() && taken.is_lasting(*main) && test(*main);
    });
}

bool MonitorJournal::has_lasting_main(const KeptSnapshot& taken) const {
    return any_lasting_main(taken, [](const read::SeenThread& main) {
        return main.activity != Activity::computing &&
               (main.activity != Activity::blocked || main.awaited != Awaited::time);
    });
}

// Of a main thread, and not on its way out.
bool MonitorJournal::has_new_wait(const KeptSnapshot& taken, Time after, bool may_be_for_a_child) const {
    return any_lasting_main(taken, [&](const read::SeenThread& main) {
        return main.activity == Activity::blocked && main.awaited != Awaited::time &&
               (may_be_for_a_child || main.awaited != Awaited::child) && time(main.since) > after &&
               !is_exiting(main.stack) && !main.is_handling_ctrl_c;
    });
}

// A scheduler's warning, a stack dump or a debugger wakes a stuck thread, and a handler or a script can take
// long over the end. Neither is a way out of a hang that was proved, or of a wait for the GPU that is still
// on record.
bool MonitorJournal::was_stopped_in_the_end(const KeptSnapshot& taken, Time moved) const {
    const auto went_on = [&](const Process& process) { return process.ending.time - moved > kTeardown; };
    const auto came_later = [&](const Crash& crash) { return crash.time > time(taken.snapshot.time); };
    if (std::ranges::any_of(run_.processes, went_on) || std::ranges::any_of(run_.faults.crashes, came_later))
        return false;
    // Any job stops its workers as it ends.
    const bool was_job_stopped =
        was_signalled(run_.ending()) || std::ranges::any_of(run_.exceptions, [&](const Exception& exception) {
            return exception.time > moved - lag() && is_request_to_stop(run_, exception);
        });
    bool is_known = taken.look.is_proved;
    bool was_stopped = false;
    for (const read::SeenProcess& seen : taken.snapshot.processes) {
        const ProcessId id = *directory_.process(seen.image);
        const Process& process = run_[id];
        const auto main = std::ranges::find(seen.threads, process.pid, &read::SeenThread::tid);
        if (main == seen.threads.end() || !taken.is_lasting(*main) || !was_signalled(process.ending))
            continue;
        // A script can hide how its program ended.
        was_stopped = was_stopped || was_job_stopped ||
                      (process.reaped && !is_part_of_script(run_, id) && is_run_by_script(run_, id));
        const Wait* wait = process.main_thread && run_[*process.main_thread].wait
                               ? &*run_[*process.main_thread].wait
                               : nullptr;
        is_known = is_known || (wait != nullptr && wait->kind == WaitKind::device &&
                                wait->since < time(taken.snapshot.time));
    }
    return is_known && was_stopped;
}

bool MonitorJournal::is_broken_off(const KeptSnapshot& taken, std::span<const KeptSnapshot> later) const {
    const bool is_last = later.empty();
    const std::optional<Time> moved = first_move(taken);
    if (!moved || (!is_last && !has_lasting_main(taken))) return false;
    const bool is_running = run_.ending().kind == Kind::running;
    const bool was_stopped = !is_running && was_stopped_in_the_end(taken, *moved);
    if (run_.ending().is_clean() && !was_stopped) return false;
    // A sweep gives up on one trial, and goes on to the next.
    const Time settled =
        *moved + lag() + Time(std::min<uint64_t>(taken.snapshot.patience, Time(24h).count()));
    if (std::ranges::any_of(
            later, [&](const KeptSnapshot& next) { return has_new_wait(next, settled, !was_stopped); }))
        return false;
    if (was_stopped) return true;
    const auto is_then = [&](Time when) {
        return when > std::max(*moved - lag(), time(taken.snapshot.time)) && when < *moved + 2s;
    };
    const Time end = std::max(end_, run_.ending().time);
    const bool ended_soon = !is_running && end - *moved < kTeardown;
    for (const Exception& exception : run_.exceptions) {
        const bool ended_a_process = exception.tid == run_[exception.stack.process].pid;
        if (!is_then(exception.time)) continue;
        const bool may_hang_on = end < settled + (settled - *moved) ||
                                 !run_[exception.stack.process].ending.is_over() ||
                                 std::ranges::any_of(later, &KeptSnapshot::is_stall);
        if (exception.type == "KeyboardInterrupt" ? ended_soon || may_hang_on : ended_soon && ended_a_process)
            return true;
    }
    const auto was_killed_then = [&](const read::SeenProcess& process) {
        const Ending& ending = run_[*directory_.process(process.image)].ending;
        // A thousand processes take a while to go, and nobody learns how.
        const bool has_vanished = ending.kind == Kind::unknown && is_last && ending.time < *moved + 2s;
        return has_vanished || (ending.kind == Kind::killed && is_then(ending.time));
    };
    return ended_soon && ((is_last && end - *moved < 2500ms) ||
                          std::ranges::any_of(taken.snapshot.processes, was_killed_then));
}

}  // namespace gputrace
