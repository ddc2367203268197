#include "analyzer/model/build_sightings.h"

#include <fmt/format.h>
#include <sys/wait.h>

#include <algorithm>
#include <csignal>
#include <set>

#include "analyzer/model/build_run.h"

namespace gputrace {
namespace {

using namespace std::chrono_literals;
using Kind = Ending::Kind;

// What one monitor's files say, on the run's clock.
class Observer {
public:
    Observer(const read::Recording& recording, const Directory& directory, Run& run, read::MonitorFiles files)
        : recording_(recording),
          directory_(directory),
          run_(run),
          files_(std::move(files)),
          journal_(read::load_journal(files_.journal())) {}

    void add_processes() {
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

    // The snapshot that counts is the first that the user or a timeout broke off, or else the last.
    void add_snapshots(const RestoreThread& restore) {
        if (clock_ == nullptr) return;
        std::vector<Taken> all;
        for (const read::Look& look : journal_.looks) {
            if (std::optional<Taken> taken = load(look)) all.push_back(std::move(*taken));
            if (all.size() == kMostSnapshots) break;
        }
        if (all.empty()) return;
        for (Taken& taken : all) taken.is_broken_off = is_broken_off(taken, &taken == &all.back());
        const auto chosen = std::min(std::ranges::find_if(all, &Taken::is_broken_off), all.end() - 1);
        const bool is_to_the_end = !run_.ending().is_clean();
        for (auto taken = all.begin(); taken <= chosen; ++taken) {
            add_compilations(*taken, taken != chosen || !is_to_the_end);
            if (taken->is_stall() && (taken != chosen || !is_to_the_end || taken->has_ended()))
                add_past_stall(*taken);
        }
        if (is_to_the_end) apply(*chosen, restore);
    }

private:
    static constexpr size_t kMostSnapshots = 16;

    struct Taken {
        read::Look look;
        read::Snapshot snapshot;
        bool is_broken_off = false;

        bool is_stall() const {
            return snapshot.quiet_since != 0 && snapshot.time - snapshot.quiet_since >= snapshot.patience;
        }
        bool has_ended() const { return look.progress != 0 && !is_broken_off; }
    };

    Time time(read::Monotonic monotonic) const { return Time(clock_->from_monotonic(monotonic)); }
    Time lag() const { return Time(std::min<uint64_t>(journal_.interval, Time(60s).count())) + 1s; }

    void add_end(const read::WatchedProcess& watched, Ending& ending) const {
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

    std::optional<Taken> load(const read::Look& look) {
        std::error_code ignored;
        if (!std::filesystem::exists(files_.snapshot(look.number), ignored)) return std::nullopt;  // not yet
        Taken taken{look, read::load_snapshot(files_.snapshot(look.number))};
        std::erase_if(taken.snapshot.processes,
                      [&](const read::SeenProcess& process) { return !directory_.process(process.image); });
        return taken;
    }

    // When the first main thread moved; or in a stall, when anything did.
    std::optional<Time> first_move(const Taken& taken) const {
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

    static bool is_lasting(const read::SeenThread& seen, const read::Snapshot& snapshot) {
        return snapshot.time - seen.since >= snapshot.patience * 9 / 10;
    }

    bool has_lasting_main(const Taken& taken) const {
        return std::ranges::any_of(taken.snapshot.processes, [&](const read::SeenProcess& process) {
            const auto main = std::ranges::find(process.threads, run_[*directory_.process(process.image)].pid,
                                                &read::SeenThread::tid);
            return main != process.threads.end() && main->activity != Activity::computing &&
                   is_lasting(*main, taken.snapshot);
        });
    }

    // A thread can move between the last sample and the end. SIGKILL leaves the trace as it was, to show
    // that.
    bool has_waited_anew(const Thread& thread, const read::SeenThread& seen, const Taken& taken) const {
        const bool is_intact =
            run_.exceptions.empty() || run_.exceptions.back().time < time(taken.snapshot.time);
        const Ending& ending = run_.ending();
        return is_intact && (!ending.is_over() || (ending.kind == Kind::killed && ending.code == SIGKILL)) &&
               !taken.is_stall() && seen.activity != Activity::computing && thread.wait &&
               !thread.wait->is_timed && thread.wait->was_seen_busy &&
               thread.wait->lock.kind != LockKind::gil && thread.wait->since > time(taken.snapshot.time);
    }

    // Whether what set the job moving again was its end.
    bool is_broken_off(const Taken& taken, bool is_last) const {
        constexpr Time kTeardown = 90s;
        const std::optional<Time> moved = first_move(taken);
        if (!moved || run_.ending().is_clean() || (!is_last && !has_lasting_main(taken))) return false;
        const auto is_then = [&](Time when) {
            return when > std::max(*moved - lag(), time(taken.snapshot.time)) && when < *moved + 2s;
        };
        const bool is_running = run_.ending().kind == Kind::running;
        const Time end = std::max(end_, run_.ending().time);
        const bool ended_soon = !is_running && end - *moved < kTeardown;
        for (const Exception& exception : run_.exceptions) {
            const bool ended_a_process = exception.tid == run_[exception.stack.process].pid;
            if (is_then(exception.time) &&
                (exception.type == "KeyboardInterrupt" || (ended_soon && ended_a_process)))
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

    // A thread that the recorder never met is added.
    ThreadId thread_of(ProcessId process, const read::SeenThread& seen) {
        const std::optional<ThreadId> recorded =
            seen.record.empty() ? std::nullopt : directory_.thread(process, seen.record[0].serial);
        if (recorded) return *recorded;
        Process& owner = run_.processes[size_t(process)];
        if (seen.tid == owner.pid && owner.main_thread) return *owner.main_thread;
        const auto [entry, is_new] = added_.try_emplace({process, seen.tid}, ThreadId(run_.threads.size()));
        if (!is_new) return entry->second;
        if (seen.tid == owner.pid) owner.main_thread = entry->second;
        Thread& thread = run_.threads.emplace_back();
        thread.process = process;
        thread.tid = seen.tid;
        thread.created = owner.started;
        return entry->second;
    }

    void add_compilations(const Taken& taken, bool is_over) {
        for (const read::SeenProcess& process : taken.snapshot.processes) {
            const ProcessId id = *directory_.process(process.image);
            const auto& architectures = recording_.images[size_t(id)].file.header.architectures;
            for (const read::SeenThread& seen : process.threads) {
                if (!seen.is_compiling) continue;
                int architecture = std::ranges::max(architectures);
                if (architecture == 0 && !journal_.gpus.empty()) architecture = journal_.gpus[0].architecture;
                run_.watch.compilations.push_back({thread_of(id, seen), run_.adopt(id, seen.stack),
                                                   time(seen.since), time(taken.snapshot.time), seen.library,
                                                   seen.machine_code, architecture, is_over});
            }
        }
    }

    // With where the first process was that did not just wait for its children, as launchers do.
    void add_past_stall(const Taken& taken) {
        for (const read::SeenProcess& process : taken.snapshot.processes) {
            const ProcessId id = *directory_.process(process.image);
            const auto main = std::ranges::find(process.threads, run_[id].pid, &read::SeenThread::tid);
            if (main == process.threads.end() ||
                (main->awaited == Awaited::child && &process != &taken.snapshot.processes.back()))
                continue;
            // Sleeping, or waiting for input, is no stall.
            if (main->activity == Activity::blocked &&
                (main->awaited == Awaited::outside || main->awaited == Awaited::time))
                return;
            return run_.watch.past_stalls.push_back({time(taken.snapshot.quiet_since),
                                                     time(std::max(taken.look.progress, taken.snapshot.time)),
                                                     thread_of(id, *main), run_.adopt(id, main->stack)});
        }
    }

    void apply(const Taken& taken, const RestoreThread& restore) {
        const read::Snapshot& snapshot = taken.snapshot;
        std::set<int32_t> moved;
        const Time cutoff = taken.is_broken_off ? *first_move(taken) - lag() : Time::max();
        for (const auto& [tid, when] : taken.look.moved) {
            if (time(when) < cutoff) moved.insert(tid);
        }
        std::vector<std::pair<ThreadId, const read::SeenThread*>> frozen;
        const bool is_stalled = taken.is_stall() && !taken.has_ended();
        std::set<ThreadId> frozen_ids;
        for (const read::SeenProcess& process : snapshot.processes) {
            const ProcessId id = *directory_.process(process.image);
            std::map<int32_t, ThreadId> threads;
            for (const read::SeenThread& seen : process.threads)
                threads.emplace(seen.tid, thread_of(id, seen));
            for (const read::SeenThread& seen : process.threads) {
                const ThreadId thread = threads[seen.tid];
                if (moved.contains(seen.tid) || has_waited_anew(run_[thread], seen, taken)) continue;
                run_.threads[size_t(thread)].sighting = sighting_of(id, seen, snapshot, threads);
                // Of any other, what the trace itself says is newer.
                const bool was_stuck =
                    is_stalled || (seen.activity == Activity::blocked && is_lasting(seen, snapshot));
                if (was_stuck && frozen_ids.insert(thread).second) frozen.emplace_back(thread, &seen);
            }
        }
        std::erase_if(run_.holds, [&](const Hold& hold) {
            return hold.holder && frozen_ids.contains(*hold.holder) &&
                   hold.state != HolderState::left_behind_by_fork;
        });
        for (const auto& [thread, seen] : frozen) restore(thread, *seen);
        run_.watch.seen = std::max(run_.watch.seen.value_or(Time::min()), time(snapshot.time));
        run_.watch.gaps.insert(run_.watch.gaps.end(), snapshot.gaps.begin(), snapshot.gaps.end());
        if (!is_stalled) return;
        // It lasted for as long as nothing moved.
        const Time until = taken.is_broken_off                   ? *first_move(taken)
                           : run_.ending().kind == Kind::running ? run_.ending().time
                                                                 : time(snapshot.time);
        const Stall before = run_.stall.value_or(Stall{Time::min(), Time::min()});
        run_.stall = {std::max(before.since, time(snapshot.quiet_since)),
                      std::max({before.seen, until, time(snapshot.time)})};
    }

    Sighting sighting_of(ProcessId process, const read::SeenThread& seen, const read::Snapshot& snapshot,
                         const std::map<int32_t, ThreadId>& threads) {
        Sighting sighting{seen,
                          run_.adopt(process, seen.stack),
                          time(seen.since),
                          is_lasting(seen, snapshot),
                          std::nullopt,
                          {},
                          seen.retries};
        if (threads.contains(seen.owner_tid)) sighting.owner = threads.at(seen.owner_tid);
        for (const format::ImageId image : seen.peers) {
            if (const std::optional<ProcessId> peer = directory_.process(image))
                sighting.peers.push_back(*peer);
        }
        return sighting;
    }

    const read::Recording& recording_;
    const Directory& directory_;
    Run& run_;
    read::MonitorFiles files_;
    read::Journal journal_;
    const read::Clock* clock_ = nullptr;
    Time end_ = Time::min();
    std::map<std::pair<ProcessId, int32_t>, ThreadId> added_;
};

// The last event of a process's main thread, or the call by which it killed itself; and any other killer.
void add_last_words(const read::Recording& recording, Run& run) {
    constexpr size_t kMost = 16;
    for (size_t i = run.processes.size(); i-- > 0 && run.watch.last_words.size() < kMost;) {
        const Process& process = run.processes[i];
        const bool has_failed = process.ending.kind == Kind::killed ||
                                (process.ending.kind == Kind::exited && process.ending.code != 0);
        if (!process.parent || !has_failed || process.ending.time > *run.watch.seen) continue;
        LastWords& words =
            run.watch.last_words.emplace_back(LastWords{ProcessId(i), process.pid, {ProcessId(i)}, 0, {}});
        for (const ProcessId id : {*process.parent, ProcessId(i)}) {
            const read::Image& image = recording.images[size_t(id)];
            std::map<format::CallId, std::string> names = call_names(image);
            for (const read::ThreadEvent& entry : image.file.read_events()) {
                if (id == words.process && entry.tid == process.pid) words.stack = {id, entry.event.stack};
                const std::string& name = names[entry.event.call()];
                if ((name != "kill" && name != "raise") ||
                    entry.event.object != (uint64_t(process.pid) << 32 | uint32_t(process.ending.code)))
                    continue;
                words.killer_tid = entry.tid;
                words.killer_stack = {id, entry.event.stack};
            }
        }
    }
}

}  // namespace

void add_sightings(const read::Recording& recording, const Directory& directory, Run& run,
                   const RestoreThread& restore) {
    std::vector<Observer> observers;
    const auto noting_damage = [&](auto work) {
        try {
            work();
        } catch (const read::DamagedFile& error) {
            run.damage.push_back(fmt::format("cannot read a file of the monitor's: {}", error.what()));
        }
    };
    for (const read::RunFolder& folder : recording.folders) {
        std::error_code ignored;
        if (std::filesystem::exists(folder.path / format::kCannotHideMarker, ignored))
            run.watch.monitor = Watch::Monitor::cannot_hide;
        for (const read::MonitorFiles& files : read::monitors_in(folder.path))
            noting_damage([&] { observers.emplace_back(recording, directory, run, files).add_processes(); });
    }
    if (!observers.empty()) run.watch.monitor = Watch::Monitor::present;
    for (Observer& observer : observers) noting_damage([&] { observer.add_snapshots(restore); });
    run.damage.insert(run.damage.end(), run.watch.gaps.begin(), run.watch.gaps.end());
    if (run.watch.seen) add_last_words(recording, run);
}

}  // namespace gputrace
