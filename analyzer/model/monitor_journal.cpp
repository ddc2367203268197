#include "analyzer/model/monitor_journal.h"

#include <sys/wait.h>

#include <algorithm>
#include <csignal>
#include <map>

#include "analyzer/model/broken_off.h"
#include "analyzer/model/scripts.h"

namespace gputrace {
namespace {

using namespace std::chrono_literals;
using Kind = Ending::Kind;

constexpr size_t kMostSnapshots = 16;

// The job ended while the verdict on `next` was being worked out, so the monitor only followed the one
// before.
void take_over(const read::Look& before, KeptSnapshot& next) {
    next.look = before;
    std::erase_if(next.look.moved, [&](const auto& move) { return move.second < next.snapshot.time; });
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
        if (all[i].is_superseded && !first_move(all[i + 1])) take_over(all[i].look, all[i + 1]);
        all[i].is_broken_off = !all[i].is_superseded &&
                               is_broken_off(run_, directory_, *this, all[i], std::span(all).subspan(i + 1));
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
    if (ending.kind == Kind::unknown && watched.at_processor_limit)
        ending = {Kind::killed, SIGKILL, time(watched.ended)};
    if (ending.kind == Kind::unknown && watched.ended != 0)
        ending.time = std::max(ending.time, time(watched.ended) - 1s);
    if (ending.kind != Kind::killed || watched.ended == 0) return;
    // Its parent may have been in no hurry to ask.
    ending.time = std::min(ending.time, time(watched.ended));
    ending.by_oom_killer = watched.by_oom_killer && ending.code == SIGKILL;
    ending.by_processor_limit = watched.at_processor_limit && ending.code == SIGKILL && !ending.by_oom_killer;
}

std::optional<KeptSnapshot> MonitorJournal::load(const read::Look& look) const {
    std::error_code ignored;
    if (!std::filesystem::exists(files_.snapshot(look.number), ignored)) return std::nullopt;  // not yet
    KeptSnapshot taken{look, read::load_snapshot(files_.snapshot(look.number))};
    std::erase_if(taken.snapshot.processes,
                  [&](const read::SeenProcess& process) { return !directory_.process(process.image); });
    return taken;
}

// A script that polls for its program's end goes on moving beside the hang.
std::optional<Time> MonitorJournal::first_move(const KeptSnapshot& taken) const {
    std::map<int32_t, bool> counts;  // by pid
    for (const read::SeenProcess& process : taken.snapshot.processes) {
        const ProcessId id = *directory_.process(process.image);
        counts[run_[id].pid] = !taken.look.has_alarm || !is_part_of_script(run_, id);
    }
    read::Monotonic first = UINT64_MAX;
    bool is_progress_the_job_s = taken.snapshot.quiet_since != 0 && taken.look.progress != 0;
    for (const auto& [tid, moved] : taken.look.moved) {
        const auto process = counts.find(tid);
        if (process == counts.end()) continue;
        if (process->second) first = std::min(first, moved);
        if (!process->second && moved == taken.look.progress) is_progress_the_job_s = false;
    }
    if (is_progress_the_job_s) first = std::min(first, taken.look.progress);
    return first == UINT64_MAX ? std::nullopt : std::optional(time(first));
}

}  // namespace gputrace
