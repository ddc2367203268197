#include "analyzer/model/rank_activity.h"

#include <algorithm>
#include <csignal>
#include <string_view>

#include "analyzer/model/build_sightings.h"
#include "analyzer/model/doings.h"
#include "analyzer/model/endings.h"
#include "analyzer/model/listeners.h"
#include "analyzer/model/pool_stacks.h"
#include "analyzer/model/stack_kinds.h"

namespace gputrace {
namespace {

using namespace std::chrono_literals;

// Processes that are torn down together do not all go at one instant.
constexpr Time kTeardown = 1s;

bool is_communicating(const Frame& frame) {
    const std::string_view function = frame.function;
    if (frame.is_python) {
        return frame.file.ends_with("/torch/distributed/distributed_c10d.py") ||
               frame.file.ends_with("/torch/distributed/rendezvous.py");
    }
    const bool is_nccl = function.starts_with("nccl") || function.starts_with("pnccl");
    return is_nccl || function.starts_with("MPI_") || function.starts_with("PMPI_") ||
           function.starts_with("c10d::") || function.starts_with("gloo::");
}

// As a scheduler, a launcher or a terminal ends a job. A handler or shell turns the signal into a status.
bool could_be_teardown(const Ending& ending) {
    const int number = signal_behind(ending);
    return !ending.by_oom_killer && !ending.by_processor_limit &&
           (number == SIGKILL || number == SIGTERM || number == SIGINT || number == SIGHUP ||
            number == SIGQUIT);
}

bool is_for_outside_input(const Sighting& seen) {
    return seen.awaited == Awaited::outside || seen.awaited == Awaited::disk;
}

bool is_killed_by(const Ending& ending, int number) {
    return ending.kind == Ending::Kind::killed && ending.code == number;
}

}  // namespace

StackRef stack_seen(const Run& run, ThreadId id) {
    const Thread& thread = run[id];
    if (thread.sighting && !run[thread.sighting->stack].frames.empty()) return thread.sighting->stack;
    return thread.wait ? thread.wait->lock.stack : StackRef{};
}

bool serves_a_process_group(const Run& run, const Thread& thread) {
    return thread.name.starts_with("pt_gloo") || thread.name.starts_with("pt_nccl") ||
           thread.name.starts_with("gloo_") ||
           has_function(run[thread.creation_stack], {"gloo::transport::", "c10d::ProcessGroup"});
}

std::string collective_call(const Stack& stack) {
    std::string call;
    for (const Frame& frame : stack.frames) {
        if (is_communicating(frame)) {
            call = frame.function.starts_with("PMPI_") ? frame.function.substr(1) : frame.function;
        } else if (!frame.is_in_library() && (frame.is_python || !call.empty())) {
            // A library that is linked into the program has frames of its own below its entry point.
            break;
        }
    }
    return call;
}

RankActivity::RankActivity(const Run& run) : run_(run) {
    for (size_t i = 0; i < run.threads.size(); ++i) {
        if (!run.threads[i].ended) threads_.emplace(run.threads[i].process, ThreadId(i));
    }
    for (size_t i = 0; i < run.processes.size(); ++i) {
        const Process& process = run.processes[i];
        if (process.parent && !process.replaced_by && run.last_image(*process.parent) != ProcessId(i))
            children_.emplace(run.last_image(*process.parent), ProcessId(i));
    }
    for (const Rank& rank : run.ranks.all) {
        if (rank.process) ++ranks_in_[*rank.process];
    }
}

bool RankActivity::shares_process(const Peer& peer) const {
    const auto count = ranks_in_.find(run_[peer.thread].process);
    return count == ranks_in_.end() || count->second > 1;
}

ThreadId RankActivity::thread(const Peer& peer) const {
    const auto is_on_device = [&](ThreadId id) {
        return run_[id].wait && run_[id].wait->kind == WaitKind::device;
    };
    if (shares_process(peer) || is_on_device(peer.thread)) return peer.thread;
    return process(peer).main_thread.value_or(peer.thread);
}

std::vector<ProcessId> RankActivity::family(const Peer& peer) const {
    std::vector<ProcessId> found{run_[peer.thread].process};
    // The bound is for a damaged trace, in which parents can form a loop.
    for (size_t i = 0; i < found.size() && found.size() <= run_.processes.size(); ++i) {
        for (auto [child, end] = children_.equal_range(found[i]); child != end; ++child) {
            if (!ranks_in_.contains(child->second)) found.push_back(child->second);
        }
    }
    return found;
}

bool RankActivity::may_wait_for_ranks(const Peer& peer) const {
    const ThreadId id = thread(peer);
    const Thread& shown = run_[id];
    if (process(peer).ending.is_clean() || shown.ended) return false;
    if (shown.wait && shown.wait->kind == WaitKind::device) return true;
    const Stack& stack = run_[stack_seen(run_, id)];
    if (!collective_call(stack).empty() || has_nvidia_frames(stack)) return true;
    if (shown.sighting)
        return shown.sighting->activity == Activity::polling ||
               shown.sighting->activity == Activity::spinning;
    return !shown.wait;
}

std::optional<ThreadId> RankActivity::synchronizer_of(const Member& member) const {
    if (!shares_process(member.peer)) return std::nullopt;
    for (auto [entry, end] = threads_.equal_range(member.process); entry != end; ++entry) {
        const Thread& other = run_[entry->second];
        if (entry->second != member.peer.thread && is_seen_stuck(other) && other.wait &&
            other.wait->kind == WaitKind::device && other.wait->device == member.device &&
            is_stalled({std::nullopt, entry->second}))
            return entry->second;
    }
    return std::nullopt;
}

bool RankActivity::is_stalled(const Peer& peer) const {
    constexpr double kBusyShare = 0.03;
    const Thread& own = run_[thread(peer)];
    if (!is_seen_stuck(own)) return false;
    // Watchdogs and heartbeats tick on in any hang, so light work counts only if it is the program's and
    // awaited.
    const bool awaits_helper = own.sighting->awaited != Awaited::time &&
                               own.sighting->awaited != Awaited::signal && !may_wait_for_ranks(peer);
    const auto works = [&](const Thread& other) {
        if (!other.sighting) return !run_.stall && !run_[other.process].ending.is_over();
        const bool is_active =
            other.sighting->activity == Activity::computing || other.sighting->awaited == Awaited::disk;
        return is_active && (other.sighting->cpu_share > kBusyShare ||
                             (awaits_helper && !other.sighting->loop_only_ticks &&
                              has_own_frames(run_[other.sighting->stack])));
    };
    for (const ProcessId member : family(peer)) {
        for (auto [entry, end] = threads_.equal_range(member); entry != end; ++entry) {
            if (works(run_[entry->second])) return false;
        }
    }
    return true;
}

bool RankActivity::has_waited_long(const Peer& peer) const {
    const Thread& shown = run_[thread(peer)];
    if (shown.sighting) return is_seen_stuck(shown);
    return shown.wait && shown.wait->was_seen_busy &&
           process(peer).ending.time - shown.wait->since >= stall_threshold(process(peer));
}

bool RankActivity::awaits_outside_input(const Peer& peer, const MainLine& line) const {
    const std::optional<Sighting>& sighting = run_[thread(peer)].sighting;
    return sighting && (is_for_outside_input(*sighting) || fetcher_of(peer, line));
}

bool RankActivity::will_wake_soon(const Peer& peer) const {
    const Time stall = stall_threshold(process(peer));
    const auto is_in_a_short_sleep = [&](ThreadId id) {
        const std::optional<Sighting>& seen = run_[id].sighting;
        if (!seen) return false;
        // A rank can count as stalled a moment before the whole job does, or beside another that prints.
        const Stall quiet = run_.stall.value_or(Stall{seen->since, *run_.watch.seen});
        return seen->activity == Activity::blocked && seen->awaited == Awaited::time &&
               seen->longest_sleep != 0 && !seen->loop_only_ticks && !seen->loop_only_sleeps &&
               seen->since - quiet.since < stall && (quiet.seen - seen->since) / 5 < stall &&
               seen->longest_sleep / 4 < uint64_t(stall.count());
    };
    const std::optional<Sighting>& own = run_[thread(peer)].sighting;
    if (!own) return false;
    if (own->awaited != Awaited::child && own->awaited != Awaited::pipe_data && !polls_children(*own))
        return is_in_a_short_sleep(thread(peer));
    return std::ranges::any_of(family(peer), [&](ProcessId member) {
        return run_[member].main_thread && is_in_a_short_sleep(*run_[member].main_thread);
    });
}

std::optional<ThreadId> RankActivity::fetcher_of(const Peer& peer, const MainLine& line) const {
    const ThreadId own = thread(peer);
    if (!run_[own].sighting) return std::nullopt;
    const Sighting& seen = *run_[own].sighting;
    const Stack& stack = run_[seen.stack];
    const bool is_for_process = seen.awaited == Awaited::child || seen.awaited == Awaited::pipe_data;
    const bool is_for_thread = seen.awaited == Awaited::futex || seen.awaited == Awaited::tasks;
    const std::optional<Wait>& wait = run_[own].wait;
    const bool is_for_lock = wait && wait->kind == WaitKind::lock && !may_be_signal(wait->lock.kind);
    if ((!is_for_process && !is_for_thread && !polls_children(seen)) || is_for_lock ||
        !collective_call(stack).empty() || has_nvidia_frames(stack))
        return std::nullopt;
    const std::vector<const Signal*> signals = line.signals_to(own);
    // Not a logger's service or a control channel, say, which has had its socket all along.
    const auto is_awaited = [&](ThreadId id) {
        if (wait && wait->kind == WaitKind::thread) return run_[id].handle == wait->object;
        return signals.empty() ? !seen.began_long_after(run_[id].created)
                               : std::ranges::count(signals, id, &Signal::thread) != 0;
    };
    const bool may_await_a_request =
        is_in_queue_get(stack) && (signals.empty() || std::ranges::any_of(signals, [&](const Signal* signal) {
                                       return run_[signal->stack].has("finish_request", "/socketserver.py") ||
                                              awaits_clients(run_, signal->thread);
                                   }));
    const auto fetches = [&](ThreadId id) {
        const Thread& other = run_[id];
        if (other.process == run_[own].process && may_await_a_request &&
            is_server_that_fills_a_queue(run_, id))
            return true;
        if (!other.sighting || !is_for_outside_input(*other.sighting) ||
            other.sighting->system_call == "accept" || is_idle_server(run_, id))
            return false;
        const Stack& its = run_[other.sighting->stack];
        if (is_in_any_pool_s_task(its) || its.has("_worker_loop", "/torch/utils/data/_utils/worker.py"))
            return true;
        if (other.process == run_[own].process) return is_for_thread && has_own_frames(its) && is_awaited(id);
        return !is_for_thread && !seen.began_long_after(run_[other.process].started);
    };
    for (const ProcessId member : family(peer)) {
        for (auto [entry, end] = threads_.equal_range(member); entry != end; ++entry) {
            if (entry->second != own && fetches(entry->second)) return entry->second;
        }
    }
    return std::nullopt;
}

const Exception* RankActivity::timeout_of(const Peer& peer) const {
    const Exception* last = exception_that_ended(run_, run_[peer.thread].process);
    return last != nullptr && tells_of_a_timeout(*last) && !collective_call(run_[last->stack]).empty()
               ? last
               : nullptr;
}

bool RankActivity::was_too_slow_for(const Peer& peer, const Peer& waiter) const {
    const Exception* timeout = timeout_of(waiter);
    const Thread& own = run_[thread(peer)];
    return timeout != nullptr && own.sighting && !is_seen_stuck(own) &&
           process(peer).ending.time > timeout->time;
}

bool RankActivity::has_left(const Peer& peer, const Peer& waiter) const {
    const Thread& own = run_[thread(peer)];
    if (is_seen_stuck(own) || was_too_slow_for(peer, waiter)) return false;
    if (own.process == run_[waiter.thread].process) return own.ended.has_value();
    const Ending& ending = process(peer).ending;
    const Ending& other = process(waiter).ending;
    if (ending.kind == Ending::Kind::running) return false;
    const bool is_seen_later =
        other.kind == Ending::Kind::running || (is_seen_stuck(run_[thread(waiter)]) && !own.sighting &&
                                                run_.stall && ending.time < run_.stall->seen);
    // Of another host, the trace may only be an older copy.
    if (!ending.is_over()) return is_seen_later && process(peer).host == process(waiter).host;
    if (other.is_over() && other.time < ending.time) return false;
    // A launcher answers a rank's death by ending the others at once.
    const bool is_answered = is_killed_by(ending, SIGKILL) && is_killed_by(other, SIGTERM);
    const bool is_seen_beside = is_seen_later && process(peer).host == process(waiter).host;
    return !could_be_teardown(ending) || is_seen_beside || is_answered ||
           other.time - ending.time > kTeardown;
}

}  // namespace gputrace
