#include "analyzer/model/build_sightings.h"

#include <fmt/format.h>

#include <algorithm>
#include <csignal>
#include <set>

#include "analyzer/model/endings.h"
#include "analyzer/model/last_words.h"
#include "analyzer/model/monitor_journal.h"
#include "analyzer/model/rank_activity.h"
#include "analyzer/model/scripts.h"
#include "analyzer/model/stack_kinds.h"
#include "analyzer/model/stop_signals.h"
#include "analyzer/model/teardown.h"
#include "analyzer/read/settings.h"

namespace gputrace {
namespace {

using Kind = Ending::Kind;

read::SeenThread without_wait(read::SeenThread seen) {
    for (format::ThreadRecord& record : seen.record) {
        record.wait_count = 0;
        record.gil = {};
    }
    return seen;
}

// Adds one monitor's snapshots to the run.
class SnapshotTranslator {
public:
    SnapshotTranslator(const read::Recording& recording, const Directory& directory, Run& run,
                       const MonitorJournal& journal)
        : recording_(recording), directory_(directory), run_(run), journal_(journal) {}

    // The snapshot that counts is the first that the user or a timeout broke off, or else the last.
    void translate(const Restorer& restore) {
        const std::vector<KeptSnapshot> all = journal_.snapshots();
        if (all.empty()) return;
        const auto chosen = std::min(std::ranges::find_if(all, &KeptSnapshot::is_broken_off), all.end() - 1);
        const bool is_to_the_end = !run_.ending().is_clean() || chosen->is_broken_off;
        for (auto taken = all.begin(); taken <= chosen; ++taken) {
            add_compilations(*taken, taken != chosen || !is_to_the_end);
            if (taken->is_stall() && !taken->is_superseded &&
                (taken != chosen || !is_to_the_end || taken->has_ended()))
                add_past_stall(*taken);
        }
        if (is_to_the_end) apply(*chosen, restore);
    }

private:
    Time time(read::Monotonic monotonic) const { return journal_.time(monotonic); }

    // A thread can move between the last sample and the end. SIGKILL leaves the trace as it was, to show
    // that.
    bool has_waited_anew(const Thread& thread, const read::SeenThread& seen,
                         const KeptSnapshot& taken) const {
        const bool is_intact =
            run_.exceptions.empty() || run_.exceptions.back().time < time(taken.snapshot.time);
        const Ending& ending = run_.ending();
        // It can also move while the snapshot is being finished. The margin is for the two clocks.
        Time seen_until = time(taken.snapshot.time);
        if (seen.activity == Activity::blocked && seen.last_ran != 0)
            seen_until = std::min(seen_until, time(seen.last_ran) + std::chrono::milliseconds(10));
        return is_intact && (!ending.is_over() || (ending.kind == Kind::killed && ending.code == SIGKILL)) &&
               !taken.is_stall() && seen.activity != Activity::computing && thread.wait &&
               !thread.wait->is_timed && thread.wait->was_seen_busy &&
               thread.wait->lock.kind != LockKind::gil && thread.wait->since > seen_until;
    }

    // A rank's peer came after all, and failed a moment later.
    bool has_lost_a_rank_elsewhere(ProcessId process, const read::SeenThread& seen,
                                   const KeptSnapshot& taken) const {
        const std::string call = collective_call(seen.stack);
        const auto python = std::ranges::find_if(seen.stack.frames, &Frame::is_python);
        return !call.empty() && python != seen.stack.frames.end() &&
               std::ranges::any_of(run_.exceptions, [&](const Exception& exception) {
                   return exception.stack.process == process && exception.tid == seen.tid &&
                          !exception.relayed && exception.time > time(taken.snapshot.time) &&
                          tells_of_a_lost_rank(exception) &&
                          !run_[exception.stack].has(python->function, python->file);
               });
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
        if (seen.tid == owner.pid) {
            thread.creator = owner.starter.thread;
            thread.creation_stack = owner.starter.stack;
        }
        return entry->second;
    }

    void add_compilations(const KeptSnapshot& taken, bool is_over) {
        for (const read::SeenProcess& process : taken.snapshot.processes) {
            const ProcessId id = *directory_.process(process.image);
            const auto& architectures = recording_.images[size_t(id)].file.header.architectures;
            for (const read::SeenThread& seen : process.threads) {
                if (!seen.is_compiling) continue;
                int architecture = std::ranges::max(architectures);
                if (architecture == 0 && !journal_.gpus().empty())
                    architecture = journal_.gpus()[0].architecture;
                run_.watch.compilations.push_back({thread_of(id, seen), run_.adopt(id, seen.stack),
                                                   time(seen.since), time(taken.snapshot.time), seen.library,
                                                   seen.machine_code, architecture, is_over});
            }
        }
    }

    const read::SeenThread* main_thread_in(const read::SeenProcess& process) const {
        const int32_t pid = run_[*directory_.process(process.image)].pid;
        const auto main = std::ranges::find(process.threads, pid, &read::SeenThread::tid);
        return main != process.threads.end() ? &*main : nullptr;
    }

    // As when a server's supervisor gives up on a worker, and starts another.
    bool add_hang_of_replaced_worker(const KeptSnapshot& taken, Time until) {
        if (!taken.look.is_proved || taken.look.may_be_idleness) return false;
        for (const read::SeenProcess& process : taken.snapshot.processes) {
            const ProcessId id = *directory_.process(process.image);
            const Ending& ending = run_[id].ending;
            const read::SeenThread* main = main_thread_in(process);
            if (main == nullptr || !taken.is_lasting(*main) || main->awaited != Awaited::futex ||
                main->is_timed || is_in_queue_get(main->stack) || !has_own_frames(main->stack) ||
                !run_[id].parent || !ending.is_over() || ending.time > until + std::chrono::seconds(2))
                continue;
            // The other ranks came after all, and it had little left to do.
            if (ending.is_clean() &&
                (!collective_call(main->stack).empty() || has_nvidia_frames(main->stack)))
                continue;
            run_.watch.past_stalls.push_back(
                {time(main->since), until, thread_of(id, *main), run_.adopt(id, main->stack), true});
            return true;
        }
        return false;
    }

    // With where the first process was that did not just wait for its children, as launchers do.
    void add_past_stall(const KeptSnapshot& taken) {
        const Time until = time(std::max(taken.look.progress, taken.snapshot.time));
        if (add_hang_of_replaced_worker(taken, until)) return;
        for (const read::SeenProcess& process : taken.snapshot.processes) {
            const ProcessId id = *directory_.process(process.image);
            const read::SeenThread* main = main_thread_in(process);
            if (main == nullptr) continue;
            const bool is_launcher = main->awaited == Awaited::child || is_wrapper(run_[id]) ||
                                     (main->is_timed && !has_own_frames(main->stack));
            if (is_launcher && &process != &taken.snapshot.processes.back()) continue;
            // Sleeping, or waiting for input, is no stall.
            if (main->activity == Activity::blocked &&
                (main->awaited == Awaited::outside || main->awaited == Awaited::time ||
                 main->awaited == Awaited::tasks))
                return;
            const Time since = time(taken.snapshot.quiet_since);
            // Nor is a short pause during which the user happened to ask.
            if (until - since < stall_threshold(run_[id])) return;
            return run_.watch.past_stalls.push_back(
                {since, until, thread_of(id, *main), run_.adopt(id, main->stack)});
        }
    }

    void apply(const KeptSnapshot& taken, const Restorer& restore) {
        const read::Snapshot& snapshot = taken.snapshot;
        std::set<int32_t> moved;
        const Time cutoff = taken.is_broken_off ? *journal_.first_move(taken) - journal_.lag() : Time::max();
        for (const auto& [tid, when] : taken.look.moved) {
            if (time(when) < cutoff) moved.insert(tid);
        }
        const bool is_stalled = taken.is_stall() && !taken.has_ended();
        const std::set<ProcessId> rewound = undo_teardown(run_, directory_, journal_, taken, cutoff, restore);
        std::map<ThreadId, read::SeenThread> frozen;
        for (const read::SeenProcess& process : snapshot.processes) {
            const ProcessId id = *directory_.process(process.image);
            run_.processes[size_t(id)].handles_a_stop_signal =
                handles_a_stop_signal(run_, id, recording_.images[size_t(id)], process);
            run_.processes[size_t(id)].signals = SignalMasks(process);
            const bool is_rewound = rewound.contains(id);
            std::map<int32_t, ThreadId> threads;
            for (const read::SeenThread& seen : process.threads)
                threads.emplace(seen.tid, thread_of(id, seen));
            for (const read::SeenThread& seen : process.threads) {
                const ThreadId thread = threads[seen.tid];
                if (moved.contains(seen.tid) || has_waited_anew(run_[thread], seen, taken) ||
                    has_lost_a_rank_elsewhere(id, seen, taken)) {
                    if (is_rewound) frozen.emplace(thread, without_wait(seen));
                    continue;
                }
                run_.threads[size_t(thread)].sighting = sighting_of(id, seen, taken, threads);
                // Of any other, what the trace itself says is newer.
                if (is_stalled || is_rewound ||
                    (seen.activity == Activity::blocked && taken.is_lasting(seen)))
                    frozen.emplace(thread, seen);
            }
        }
        std::erase_if(run_.holds, [&](const Hold& hold) {
            return hold.holder && frozen.contains(*hold.holder) &&
                   hold.state != HolderState::left_behind_by_fork;
        });
        for (const auto& [thread, seen] : frozen) restore.thread(thread, seen);
        run_.watch.seen = std::max(run_.watch.seen.value_or(Time::min()), time(snapshot.time));
        run_.watch.gaps.insert(run_.watch.gaps.end(), snapshot.gaps.begin(), snapshot.gaps.end());
        if (!is_stalled) return;
        // It lasted for as long as nothing moved.
        const Time until = taken.is_broken_off                   ? *journal_.first_move(taken)
                           : run_.ending().kind == Kind::running ? run_.ending().time
                                                                 : time(snapshot.time);
        const Stall before = run_.stall.value_or(Stall{Time::min(), Time::min()});
        run_.stall = {std::max(before.since, time(snapshot.quiet_since)),
                      std::max({before.seen, until, time(snapshot.time)})};
    }

    Sighting sighting_of(ProcessId process, const read::SeenThread& seen, const KeptSnapshot& taken,
                         const std::map<int32_t, ThreadId>& threads) {
        Sighting sighting{seen,
                          run_.adopt(process, seen.stack),
                          time(seen.since),
                          taken.is_lasting(seen),
                          std::nullopt,
                          {},
                          seen.retries,
                          time(seen.last_ran)};
        // That signal is SIGCHLD. Any other program may be waiting for orders.
        if (seen.awaited == Awaited::signal && !seen.is_timed && is_wrapper(run_[process]))
            sighting.awaited = Awaited::child;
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
    const MonitorJournal& journal_;
    std::map<std::pair<ProcessId, int32_t>, ThreadId> added_;
};

// It is normal for a monitor to be killed along with the job, and a later one can take its place.
bool has_outlived_its_monitor(const Run& run, const std::vector<MonitorJournal>& journals) {
    std::map<ProcessId, Time> watched;
    for (const MonitorJournal& journal : journals) {
        for (const auto& [id, until] : journal.watched_until()) watched[id] = std::max(watched[id], until);
    }
    return std::ranges::any_of(
        watched, [&](const auto& entry) { return run[entry.first].ending.time > entry.second; });
}

}  // namespace

void add_sightings(const read::Recording& recording, const Directory& directory, Run& run,
                   const Restorer& restore) {
    std::vector<MonitorJournal> journals;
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
            noting_damage([&] { journals.emplace_back(recording, directory, run, files).add_processes(); });
    }
    run.left_running = program_left_running(run);
    if (!journals.empty()) run.watch.monitor = Watch::Monitor::present;
    if (has_outlived_its_monitor(run, journals)) {
        run.watch.monitor = Watch::Monitor::died;
        run.watch.gaps.emplace_back("the monitor was killed or stopped while the job went on");
    }
    for (const MonitorJournal& journal : journals) {
        noting_damage([&] { SnapshotTranslator(recording, directory, run, journal).translate(restore); });
        noting_damage([&] { journal.add_glimpses(); });
    }
    run.damage.insert(run.damage.end(), run.watch.gaps.begin(), run.watch.gaps.end());
    if (run.watch.seen || !run.exceptions.empty() || has_failed(run.ending())) add_last_words(recording, run);
    if (run.watch.seen) add_survived_signals(recording, run);
}

Time stall_threshold(const Process& process) {
    return read::stall_time(read::variable(process.environment, "GPUTRACE_STALL"));
}

}  // namespace gputrace
