#include "analyzer/model/broken_off.h"

#include <algorithm>
#include <csignal>

#include "analyzer/model/endings.h"
#include "analyzer/model/scripts.h"
#include "analyzer/model/stack_kinds.h"

namespace gputrace {
namespace {

using namespace std::chrono_literals;
using Kind = Ending::Kind;

constexpr Time kTeardown = 90s;

// A handler or a shell turns the signal into a status.
bool was_signalled(const Ending& ending) {
    return ending.kind == Kind::killed || ending.kind == Kind::unknown ||
           (ending.kind == Kind::exited && ending.code > 128 && ending.code < 128 + SIGSYS);
}

bool is_held_up(const read::SeenThread& seen) {
    return seen.activity != Activity::computing &&
           (seen.activity != Activity::blocked || seen.awaited != Awaited::time);
}

// Each leaves out more.
enum class Waiters { all, but_parents, but_orphans };

// The first move after a snapshot.
struct Move {
    const Run& run;
    const Directory& directory;
    const MonitorJournal& journal;
    const KeptSnapshot& taken;
    std::span<const KeptSnapshot> later;
    Time moved;

    bool is_the_end() const {
        const auto is_stuck = [](ProcessId, const read::SeenThread& main) { return is_held_up(main); };
        if (!later.empty() && !any_lasting_main(taken, is_stuck)) return false;
        if (!has_crashed_since()) {
            if (was_killed_at_the_move()) return !has_new_wait(Waiters::but_orphans);
            if (was_stopped_later() || has_left_then()) return !has_new_wait(Waiters::but_parents);
        }
        return !run.ending().is_clean() && !has_new_wait(Waiters::all) && was_cut_short_then();
    }

    template <class Test>
    bool any_lasting_main(const KeptSnapshot& kept, Test test) const {
        return std::ranges::any_of(kept.snapshot.processes, [&](const read::SeenProcess& process) {
            const ProcessId id = *directory.process(process.image);
            const auto main = std::ranges::find(process.threads, run[id].pid, &read::SeenThread::tid);
            return main != process.threads.end() && kept.is_lasting(*main) && test(id, *main);
        });
    }

    Time seen_at() const { return journal.time(taken.snapshot.time); }
    bool is_running() const { return run.ending().kind == Kind::running; }
    // It had gone on, then. An abort can be a watchdog's.
    bool has_crashed_since() const {
        return std::ranges::any_of(run.processes,
                                   [&](const Process& process) { return process.last_fault > moved + 2s; });
    }
    Time settled() const {
        return moved + journal.lag() + Time(std::min<uint64_t>(taken.snapshot.patience, Time(24h).count()));
    }

    // Of a main thread that is not on its way out: a sweep gives up on one trial, and goes on to the next.
    bool has_new_wait(Waiters which) const {
        const auto is_new = [&](ProcessId id, const read::SeenThread& main) {
            if (which == Waiters::but_orphans && !is_program(run, id) && run[id].started < moved)
                return false;
            return main.activity == Activity::blocked && main.awaited != Awaited::time &&
                   (which == Waiters::all || main.awaited != Awaited::child) &&
                   journal.time(main.since) > settled() && !is_exiting(main.stack) &&
                   !main.is_handling_ctrl_c;
        };
        return std::ranges::any_of(later,
                                   [&](const KeptSnapshot& next) { return any_lasting_main(next, is_new); });
    }

    // The main thread's, from before the snapshot.
    const Wait* unended_wait(ProcessId id) const {
        if (!run[id].main_thread) return nullptr;
        const std::optional<Wait>& wait = run[*run[id].main_thread].wait;
        return wait && wait->since < seen_at() ? &*wait : nullptr;
    }

    // How it ended. But a script also stops its server once the client has finished.
    bool is_hidden_by_script(ProcessId id) const {
        const auto had_finished = [&](ProcessId other, const read::SeenThread&) {
            return is_program(run, other) && run[other].ending.is_clean() &&
                   run[other].ending.time < run[id].dismissal.time;
        };
        return run[id].reaped && is_program(run, id) && !any_lasting_main(taken, had_finished);
    }

    // Whatever its orphans do afterwards, and however long they stay.
    bool was_killed_at_the_move() const {
        const auto was_killed = [&](ProcessId id, const read::SeenThread&) {
            return is_program(run, id) && was_signalled(run[id].ending) && run[id].ending.time < moved + 2s &&
                   (was_signalled(run.ending()) || is_hidden_by_script(id));
        };
        return taken.look.has_alarm && !is_running() && run.ending().time - moved < kTeardown &&
               !(taken.look.may_be_idleness && run.ending().is_clean()) &&
               any_lasting_main(taken, was_killed);
    }

    // A scheduler's warning, a stack dump or a debugger wakes a stuck thread, and a handler or a script can
    // take long over the end. Neither is a way out of a hang that was proved, or of a wait for the GPU that
    // is still on record.
    bool was_stopped_later() const {
        const auto went_on = [&](const Process& process) { return process.ending.time - moved > kTeardown; };
        if (is_running() || std::ranges::any_of(run.processes, went_on)) return false;
        // Any job stops its workers as it ends.
        const bool was_job_stopped =
            was_signalled(run.ending()) ||
            std::ranges::any_of(run.exceptions, [&](const Exception& exception) {
                return exception.time > moved - journal.lag() && is_request_to_stop(run, exception);
            });
        const auto was_stopped = [&](ProcessId id, const read::SeenThread&) {
            return was_signalled(run[id].ending) && (was_job_stopped || is_hidden_by_script(id));
        };
        const auto still_waits_for_gpu = [&](ProcessId id, const read::SeenThread&) {
            const Wait* wait = unended_wait(id);
            return was_signalled(run[id].ending) && wait != nullptr && wait->kind == WaitKind::device;
        };
        return any_lasting_main(taken, was_stopped) &&
               (taken.look.is_proved || any_lasting_main(taken, still_waits_for_gpu));
    }

    bool is_then(Time when) const {
        return when > std::max(moved - journal.lag(), seen_at()) && when < moved + 2s;
    }

    // One that then fails has a failure to explain.
    bool has_left_on_request(ProcessId id) const {
        // A script's trap moves first, and passes the signal on.
        const auto made_it_move = [&](Time when) { return is_then(when) && when < moved + 500ms; };
        const Exception* last = exception_that_ended(run, id);
        return std::ranges::any_of(run[id].asked_to_stop, made_it_move) &&
               (last == nullptr || is_request_to_stop(run, *last));
    }

    // As by a watchdog, or a native handler.
    bool has_left_from_its_wait(ProcessId id) const {
        return taken.look.is_proved && unended_wait(id) != nullptr && is_then(run[id].ending.time);
    }

    // A job can exit with any status when it is told to stop, and with 0 that is also how a service ends. Or
    // it had got over its stall before, so the request has to coincide with the move.
    bool has_left_then() const {
        const auto has_left = [&](const read::SeenProcess& process) {
            const ProcessId id = *directory.process(process.image);
            const Ending& ending = run[run.last_image(id)].ending;
            return is_program(run, id) && ending.kind == Kind::exited && ending.time - moved < kTeardown &&
                   !(taken.look.may_be_idleness && ending.is_clean()) &&
                   (has_left_on_request(id) || has_left_from_its_wait(id));
        };
        return taken.look.has_alarm && std::ranges::any_of(taken.snapshot.processes, has_left);
    }

    // Any other stall can end by itself, so an exception, a kill or the end has to coincide with the move.
    bool was_cut_short_then() const {
        const Time end = std::max(journal.last_end(), run.ending().time);
        const bool ended_soon = !is_running() && end - moved < kTeardown;
        const auto was_raised_then = [&](const Exception& exception) {
            const Process& process = run[exception.stack.process];
            if (!is_then(exception.time)) return false;
            if (exception.type != "KeyboardInterrupt") return ended_soon && exception.tid == process.pid;
            return ended_soon || end < settled() + (settled() - moved) || !process.ending.is_over() ||
                   std::ranges::any_of(later, &KeptSnapshot::is_stall);
        };
        const auto was_killed_then = [&](const read::SeenProcess& process) {
            const Ending& ending = run[*directory.process(process.image)].ending;
            // A thousand processes take a while to go, and nobody learns how.
            const bool has_vanished =
                ending.kind == Kind::unknown && later.empty() && ending.time < moved + 2s;
            return has_vanished || (ending.kind == Kind::killed && is_then(ending.time));
        };
        return std::ranges::any_of(run.exceptions, was_raised_then) ||
               (ended_soon && ((later.empty() && end - moved < 2500ms) ||
                               std::ranges::any_of(taken.snapshot.processes, was_killed_then)));
    }
};

}  // namespace

bool is_broken_off(const Run& run, const Directory& directory, const MonitorJournal& journal,
                   const KeptSnapshot& taken, std::span<const KeptSnapshot> later) {
    const std::optional<Time> moved = journal.first_move(taken);
    return moved && Move{run, directory, journal, taken, later, *moved}.is_the_end();
}

}  // namespace gputrace
