#include "analyzer/model/wait_graph.h"

#include <algorithm>
#include <set>

#include "analyzer/model/fork_server.h"
#include "analyzer/model/hand_over.h"
#include "analyzer/model/last_words.h"
#include "analyzer/model/stack_kinds.h"

namespace gputrace {
namespace {

using namespace std::chrono_literals;

// Processes that are torn down together do not all go at one instant.
constexpr Time kTeardown = 1s;

template <class Map>
auto values_at(const Map& map, const typename Map::key_type& key) {
    std::vector<typename Map::mapped_type> values;
    for (auto [entry, end] = map.equal_range(key); entry != end; ++entry) values.push_back(entry->second);
    return values;
}

// Then whatever ended it came after the state that the graph is about.
bool was_sighted(const Run& run, const Process& process) {
    return process.main_thread && run[*process.main_thread].sighting;
}

bool waits_for_ever(const Thread& thread) {
    return thread.wait && !thread.wait->is_timed && thread.wait->kind != WaitKind::call &&
           thread.wait->kind != WaitKind::fork && thread.wait->kind != WaitKind::device;
}

// A worker with nothing to do, as far as can be told.
bool is_idle(const Run& run, ThreadId id) {
    const Thread& thread = run[id];
    const Process& process = run[thread.process];
    const bool is_first = process.main_thread == id && !(process.parent && was_started_as_worker(process));
    return thread.wait->kind == WaitKind::condition ||
           (thread.sighting && thread.sighting->awaited == Awaited::pipe_data && !is_first);
}

// A multiprocessing.Queue counts its free places with a semaphore. If it has one place, that looks like a
// lock until the first item is taken out.
bool is_place_in_queue(const Run& run, const Hold& hold) {
    return hold.lock.kind == LockKind::semaphore && hold.lock.id.is_shared() &&
           is_in_python_function(run[hold.lock.stack], "put", "/multiprocessing/queues.py");
}

// Waiting for a signal can look like this too: acquire, acquire again further down, and release.
bool has_missed_its_release(const Run& run, const Hold& hold, const LockUse& wanted) {
    const Stack& taking = run[hold.lock.stack];
    const Stack& waiting = run[wanted.stack];
    return hold.is_meant_to_be_released &&
           (!is_still_inside(taking, waiting) || taking.call_site()->line == waiting.call_site()->line);
}

// A hold that a fork or a kill caught in mid-call yields to any other, and to libc's word on who the owner
// is.
void drop_doubtful(std::vector<const Hold*>& holds, const Wait& wait) {
    const auto is_unconfirmed = [](const Hold* hold) { return hold->lock.has(format::kUnconfirmed); };
    const bool has_confirmed = !std::ranges::all_of(holds, is_unconfirmed);
    std::erase_if(holds, [&](const Hold* hold) {
        return is_unconfirmed(hold) &&
               (has_confirmed || !wait.was_seen_busy || (wait.owner_tid != 0 && wait.owner_tid != hold->tid));
    });
}

// Whoever took the lock last proves that the holds it excludes were over by then. That is how a robust
// mutex passes from a dead process to a live one.
void drop_superseded(std::vector<const Hold*>& holds) {
    if (holds.empty()) return;
    const Hold* latest = std::ranges::max(holds, {}, &Hold::since);
    std::erase_if(holds, [&](const Hold* hold) {
        return hold != latest &&
               (hold->lock.mode == LockMode::exclusive || latest->lock.mode == LockMode::exclusive);
    });
}

}  // namespace

WaitGraph::WaitGraph(const Run& run)
    : run_(run), crews_(run), nodes_(run.threads.size()), stuck_edges_(run.threads.size()) {
    for (const Hold& hold : run.holds) holds_.emplace(hold.lock.id, &hold);
    for (size_t i = 0; i < run.processes.size(); ++i) {
        const Process& process = run.processes[i];
        const std::optional<ProcessId> employer = employer_of(run, process);
        if (employer && !process.replaced_by && (!process.reaped || was_sighted(run, process))) {
            unreaped_children_.emplace(run.last_image(*employer), ProcessId(i));
        }
    }
    for (size_t i = 0; i < run.threads.size(); ++i) {
        const Thread& thread = run.threads[i];
        if (thread.ended) continue;
        by_handle_[{thread.process, thread.handle}] = ThreadId(i);
        free_threads_[thread.process] += waits_for_ever(thread) ? 0 : 1;
        if (waits_for_ever(thread) && thread.wait->kind == WaitKind::lock &&
            thread.wait->lock.mode == LockMode::exclusive) {
            queued_writers_.emplace(thread.wait->lock.id, ThreadId(i));
        }
    }

    for (size_t i = 0; i < run.threads.size(); ++i) {
        const Thread& thread = run.threads[i];
        if (!thread.wait || run[thread.process].ending.kind == Ending::Kind::replaced) continue;
        const Wait& wait = *thread.wait;
        if (wait.kind == WaitKind::condition || (wait.kind == WaitKind::lock && !wait.is_timed)) {
            add_lock_edges(ThreadId(i), nodes_[i]);
        } else if (wait.kind == WaitKind::thread && !wait.is_timed) {
            const auto target = by_handle_.find({thread.process, wait.object});
            if (target != by_handle_.end()) nodes_[i].edges.push_back({target->second, nullptr});
        } else if (wait.kind == WaitKind::child) {
            add_child_edges(thread, nodes_[i]);
        }
    }
    for (const Dependency& dependency : run.dependencies) {
        Node& node = nodes_[size_t(dependency.waiter)];
        if (!node.edges.empty()) continue;
        node.needs_only_one = dependency.needs_only_one;
        for (const ThreadId other : dependency.on) node.edges.push_back({other, nullptr, &dependency});
    }
    for (size_t i = 0; i < nodes_.size(); ++i) {
        for (const Edge& edge : nodes_[i].edges) nodes_[size_t(edge.to)].waiters.push_back(ThreadId(i));
    }

    const std::vector<bool> is_stuck = find_stuck();
    for (size_t i = 0; i < nodes_.size(); ++i) {
        for (const Edge& edge : nodes_[i].edges) {
            if (is_stuck[i] && is_stuck[size_t(edge.to)]) stuck_edges_[i].push_back(size_t(edge.to));
        }
    }
    for (const std::vector<size_t>& component : cyclic_components(stuck_edges_)) {
        std::vector<ThreadId>& members = deadlocks_.emplace_back();
        for (const size_t member : component) {
            members.push_back(ThreadId(member));
            nodes_[member].is_deadlocked = true;
        }
    }
}

std::vector<const Hold*> WaitGraph::holds_against(ThreadId waiter) const {
    const Thread& thread = run_[waiter];
    if (!waits_for_lock(thread) || run_.is_noted(thread.wait->lock, format::kNotALock)) return {};
    const Wait& wait = *thread.wait;
    std::vector<const Hold*> holds = values_at(holds_, wait.lock.id);
    drop_doubtful(holds, wait);
    drop_superseded(holds);
    std::erase_if(holds, [&](const Hold* hold) {
        const bool is_own = hold->holder == waiter && hold->state == HolderState::running;
        return is_place_in_queue(run_, *hold) ||
               (wait.lock.mode == LockMode::read && hold->lock.mode == LockMode::read) ||
               (is_own && (wait.kind == WaitKind::condition || could_be_signalled(waiter, *hold))) ||
               may_have_been_handed_over(run_, crews_, *hold, waiter);
    });
    return holds;
}

// Taking a fresh semaphore twice is also how to wait for a signal, and how Python does it. It is a
// self-deadlock only if the semaphore has served as a lock, a `with` takes it both times, or nobody is left
// who could post it.
bool WaitGraph::could_be_signalled(ThreadId waiter, const Hold& hold) const {
    const LockUse& wanted = run_[waiter].wait->lock;
    if (!may_be_signal(wanted.kind) || wanted.has(format::kUsedAsLock) ||
        has_missed_its_release(run_, hold, wanted))
        return false;
    const auto is_by_with = [&](const LockUse& use) {
        return run_[use.stack].has("__enter__", "/multiprocessing/synchronize.py");
    };
    if (is_by_with(hold.lock) && is_by_with(wanted)) return false;
    return hold.lock.has(format::kByTrying) || wanted.id.is_shared() ||
           free_threads_.at(run_[waiter].process) != 0;
}

bool WaitGraph::has_outlived(const Thread& waiter, const Ending& holder) const {
    if (waiter.sighting) return holder.kind != Ending::Kind::running && holder.time < *run_.watch.seen;
    const Ending& own = run_[waiter.process].ending;
    if (own.kind == Ending::Kind::running) return holder.kind != Ending::Kind::running;
    if (!holder.is_over()) return false;
    // Nobody saw the waiter go, so it went with the whole job, unless that finished.
    if (own.kind == Ending::Kind::unknown) return !run_.ending().is_clean();
    return own.time - std::max(holder.time, waiter.wait->since) > kTeardown;
}

void WaitGraph::add_lock_edges(ThreadId waiter, Node& node) const {
    const Thread& thread = run_[waiter];
    const Wait& wait = *thread.wait;
    const auto set_dead_end = [&](const Hold* hold) {
        // A robust mutex is handed on when its holder dies, but a fork's copy of one is not.
        if (!wait.lock.has(format::kRobust) || hold->state == HolderState::left_behind_by_fork)
            node.dead_end = hold;
    };
    for (const Hold* hold : holds_against(waiter)) {
        if (hold->state != HolderState::running) {
            // If the lock looked free after its holder had gone, the hold is out of date.
            const bool ended_meanwhile =
                hold->state == HolderState::exited && hold->holder_ended > wait.since;
            if (wait.was_seen_busy || ended_meanwhile) set_dead_end(hold);
            continue;
        }
        const Ending& ending = run_[hold->process].ending;
        const bool is_elsewhere = hold->process != thread.process;
        if (is_elsewhere && !was_sighted(run_, run_[hold->process]) && has_outlived(thread, ending))
            set_dead_end(hold);
        if (hold->holder && !hold->lock.has(format::kUnconfirmed) &&
            !(is_elsewhere && ending.is_over() && ending.time < wait.since)) {
            node.edges.push_back({*hold->holder, hold});
        }
    }
    if (wait.lock.mode == LockMode::read && wait.lock.has(format::kPrefersWriters) && wait.was_seen_busy) {
        for (const ThreadId writer : values_at(queued_writers_, wait.lock.id))
            node.edges.push_back({writer, nullptr});
    }
}

// A process is taken to end when its main thread does.
void WaitGraph::add_child_edges(const Thread& waiter, Node& node) const {
    node.needs_only_one = true;
    for (const ProcessId id : values_at(unreaped_children_, waiter.process)) {
        const Process& child = run_[id];
        if (waiter.wait->object != 0 && waiter.wait->object != uint64_t(child.pid)) continue;
        if (!child.main_thread || (child.ending.is_over() && !was_sighted(run_, child)))
            return node.edges.clear();
        node.edges.push_back({*child.main_thread, nullptr});
    }
}

// Starts from all waiters, and frees those whose blockers are free, until nothing changes.
std::vector<bool> WaitGraph::find_stuck() const {
    std::vector<bool> is_stuck(nodes_.size(), true);
    std::vector<size_t> blockers(nodes_.size());
    std::vector<size_t> freed;
    const auto free_if_unblocked = [&](size_t i) {
        if (!is_stuck[i] || blockers[i] != 0 || nodes_[i].dead_end != nullptr) return;
        is_stuck[i] = false;
        freed.push_back(i);
    };
    for (size_t i = 0; i < nodes_.size(); ++i) {
        blockers[i] = nodes_[i].edges.size();
        free_if_unblocked(i);
    }
    while (!freed.empty()) {
        const size_t done = freed.back();
        freed.pop_back();
        for (const ThreadId waiter : nodes_[done].waiters) {
            const auto i = size_t(waiter);
            blockers[i] = nodes_[i].needs_only_one ? 0 : blockers[i] - 1;
            free_if_unblocked(i);
        }
    }
    return is_stuck;
}

std::vector<ThreadId> WaitGraph::cycle_of(const std::vector<ThreadId>& deadlock) const {
    std::vector<ThreadId> cycle;
    for (const size_t node : shortest_cycle(stuck_edges_, size_t(deadlock.front())))
        cycle.push_back(ThreadId(node));
    return cycle;
}

std::vector<ThreadId> WaitGraph::stuck_behind(const std::vector<ThreadId>& causes) const {
    std::vector<ThreadId> reached = causes;
    std::set<ThreadId> seen(causes.begin(), causes.end());
    for (size_t i = 0; i < reached.size(); ++i) {
        for (const ThreadId waiter : nodes_[size_t(reached[i])].waiters) {
            const bool is_stuck = !stuck_edges_[size_t(waiter)].empty();
            const Ending& ending = run_[run_[waiter].process].ending;
            const std::optional<Wait>& blocked = run_[reached[i]].wait;
            const bool had_gone = ending.is_over() && blocked && ending.time < blocked->since;
            if (is_stuck && !had_gone && !is_idle(run_, waiter) && seen.insert(waiter).second)
                reached.push_back(waiter);
        }
    }
    return {reached.begin() + ptrdiff_t(causes.size()), reached.end()};
}

}  // namespace gputrace
