// Threads that wait for each other. Every member of the cycle is a culprit.
#include <fmt/format.h>

#include <algorithm>

#include "analyzer/diagnoses/hangs.h"
#include "analyzer/diagnoses/proxy_lock.h"
#include "analyzer/model/hidden_locks.h"
#include "analyzer/model/lock_source.h"
#include "analyzer/model/stack_kinds.h"
#include "analyzer/model/wording.h"

namespace gputrace {
namespace {

using Link = Dependency::Link;

const WaitGraph::Edge& edge_between(const WaitGraph& waits, ThreadId from, ThreadId to) {
    return *std::ranges::find(waits.edges(from), to, &WaitGraph::Edge::to);
}

bool is_behind_writer(const Run& run, ThreadId waiter, const WaitGraph::Edge& edge) {
    return edge.hold == nullptr && edge.dependency == nullptr && waits_for_lock(run[waiter]);
}

// The holds by which the members block each other.
std::vector<const Hold*> holds_within(const WaitGraph& waits, const std::vector<ThreadId>& members) {
    std::vector<const Hold*> holds;
    for (const ThreadId member : members) {
        for (const WaitGraph::Edge& edge : waits.edges(member)) {
            const bool is_inside = edge.hold != nullptr && std::ranges::binary_search(members, edge.to);
            if (is_inside && std::ranges::count(holds, edge.hold) == 0) holds.push_back(edge.hold);
        }
    }
    return holds;
}

const char* self_deadlock_advice(const Run& run, const Thread& thread, const Hold* hold) {
    if (hold != nullptr && hold->lock.mode == LockMode::read)
        return "Release the read lock before taking the write lock: an rwlock cannot be upgraded.";
    if (hold != nullptr || !thread.sighting) {
        return "Release the lock on every path before taking it again, or use a recursive lock. A signal "
               "handler or finalizer must not take one that the code it interrupts may hold.";
    }
    const HiddenLock lock = hidden_lock_of(run, *thread.sighting);
    return lock == HiddenLock::once || lock == HiddenLock::static_initializer
               ? "An initializer must not call anything that needs what it is initializing."
               : "That code has been entered again from inside itself. A signal handler may call only "
                 "async-signal-safe functions.";
}

void describe_self_deadlock(const Run& run, const WaitGraph& waits, ThreadId thread, Finding& finding) {
    const Hold* hold = edge_between(waits, thread, thread).hold;
    finding.kind = "self-deadlock";
    finding.summary =
        fmt::format("Self-deadlock: {} {} in {}", wording::thread(run, thread),
                    wording::wait(run, run[thread]), wording::place(run[run[thread].wait->lock.stack]));
    if (hold != nullptr)
        finding.summary +=
            fmt::format(", which it already took in {}", wording::place(run[hold->lock.stack]));
    const Process& process = run[run[thread].process];
    if (hold != nullptr && process.is_forked && hold->since < process.started) {
        finding.summary += ", before the fork";
        finding.blame(forking_party(run, process));
    }
    finding.summary += ".";
    finding.advice = self_deadlock_advice(run, run[thread], hold);
    // Another task may have kept the lock across an await.
    if (hold != nullptr && is_in_event_loop(run[hold->lock.stack]) &&
        is_in_event_loop(run[stack_now(run[thread])]))
        finding.advice = fmt::format("{} {}", kEventLoopAdvice, finding.advice);
}

const char* words_for(Link link) {
    switch (link) {
        case Link::task: return "for a task on";
        case Link::callback: return "behind the host callback on";
        case Link::collective: return "behind a collective that needs";
        case Link::lock: break;
    }
    return "held by";
}

void describe_cycle(const Run& run, const WaitGraph& waits, const std::vector<ThreadId>& cycle,
                    Finding& finding) {
    std::vector<std::string> links;
    finding.kind = "deadlock";
    const std::string kOneOrder = "Take these locks in one order everywhere.";
    finding.advice = kOneOrder;
    for (size_t i = 0; i < cycle.size(); ++i) {
        const ThreadId next = cycle[(i + 1) % cycle.size()];
        const WaitGraph::Edge& edge = edge_between(waits, cycle[i], next);
        std::string link = fmt::format("{} in {} {}", wording::thread(run, cycle[i]),
                                       wording::place(run[run[cycle[i]].wait->lock.stack]),
                                       wording::wait(run, run[cycle[i]]));
        const bool has_special_advice = finding.advice != kOneOrder;
        if (edge.hold != nullptr) link += fmt::format(" (held by {})", run[next].tid);
        const auto is_through = [&](Link kind) {
            return edge.dependency != nullptr && edge.dependency->link == kind;
        };
        if (edge.dependency != nullptr)
            link += fmt::format(" ({} {})", words_for(edge.dependency->link), run[next].tid);
        if (is_behind_writer(run, cycle[i], edge)) {
            link += fmt::format(" (behind the queued writer {})", run[next].tid);
            finding.advice =
                "This rwlock makes new readers wait for queued writers. Do not take it for reading while "
                "holding it, or anything that its readers need.";
        } else if (run[cycle[i]].wait->lock.kind == LockKind::gil) {
            finding.advice =
                "Release the GIL before blocking in native code (py::gil_scoped_release, "
                "Py_BEGIN_ALLOW_THREADS), or do not call into Python while holding a native lock.";
        } else if (is_through(Link::collective)) {
            finding.advice =
                "A collective waits for the other ranks, and so does a synchronize or a free behind one. Do "
                "not make one while holding a lock that they need.";
        } else if (run[cycle[i]].wait->kind == WaitKind::condition) {
            finding.advice =
                "Release other locks before waiting on a condition variable: the wait releases only its own "
                "mutex.";
        } else if (is_through(Link::callback)) {
            finding.advice =
                "A stream waits for its host callbacks. Do not synchronize while holding a lock, or the GIL, "
                "that a callback needs.";
        } else if (waits_for_import_lock(run, run[cycle[i]])) {
            finding.advice =
                "A module is locked while it is being imported. Do not wait for a thread at its top level: "
                "move that into a function, and call it after the import.";
        } else if (is_through(Link::lock) && !has_special_advice) {
            finding.advice =
                "Take no lock, and wait for no thread, in a static initializer, a library's constructor or a "
                "callback of libc's: those run under a lock of their own.";
        } else if (edge.hold == nullptr && !has_special_advice) {
            finding.advice =
                "Do not wait for a thread or process while holding something that it needs in order to "
                "finish.";
        }
        links.push_back(std::move(link));
    }
    finding.summary = fmt::format("Deadlock, a cycle of {}: {}.", wording::counted(cycle.size(), "thread"),
                                  wording::listed(links));
}

// A semaphore that has never been posted may be a signal, which a daemon thread can be left waiting for.
bool may_await_a_signal(const Thread& thread) {
    return thread.wait->kind == WaitKind::lock && may_be_signal(thread.wait->lock.kind) &&
           !thread.wait->lock.has(format::kUsedAsLock);
}

bool was_left_held_by_its_waiter(const Run& run, const Hold& hold) {
    const Stack& now = run[run[*hold.holder].wait->lock.stack];
    return hold.is_meant_to_be_released && has_returned(run[hold.lock.stack], now) && !may_yet_release(now);
}

// The cycle is then only where that came to light.
void blame_leak(const Run& run, const Hold& hold, Finding& finding) {
    const std::string lock = wording::lock_in_mode(run, hold.lock);
    finding.add_sentence(fmt::format("The cause is that {} has returned without releasing {}.",
                                     wording::place(run[hold.lock.stack]), wording::lock(run, hold.lock)));
    finding.advice = kLeakedLockAdvice;
    finding.blame_first(holding_party(run, hold, fmt::format("took {} here, and returned with it", lock)));
}

Finding explain(const Run& run, const WaitGraph& waits, const std::vector<ThreadId>& members) {
    Finding finding;
    finding.severity = Severity::error;
    for (const ThreadId member : members) {
        if (!may_await_a_signal(run[member])) continue;
        finding.may_be_idleness = true;
        if (run[run[member].process].ending.is_clean()) finding.severity = Severity::note;
    }
    const std::vector<ThreadId> cycle = waits.cycle_of(members);
    if (cycle.size() == 1) describe_self_deadlock(run, waits, cycle[0], finding);
    if (cycle.size() > 1) describe_cycle(run, waits, cycle, finding);

    const std::vector<const Hold*> holds = holds_within(waits, members);
    for (const ThreadId member : members) {
        Party waiter = waiting_party(run, member);
        for (const Hold* hold : holds) {
            if (hold->holder != member) continue;
            if (hold->lock.kind == LockKind::gil) {
                waiter.role += ", holding the GIL";
                continue;
            }
            waiter.role += fmt::format(", holding {} since {}", wording::lock_in_mode(run, hold->lock),
                                       wording::place(run[hold->lock.stack]));
        }
        if (!finding.blame(waiter)) finding.add_victim(waiter);
    }
    for (const Hold* hold : holds) {
        if (!hold->holder || hold->lock.kind == LockKind::gil ||
            is_taken_on_the_way(run[hold->lock.stack], run[run[*hold->holder].wait->lock.stack]))
            continue;
        if (cycle.size() > 1 && was_left_held_by_its_waiter(run, *hold)) {
            blame_leak(run, *hold, finding);
        } else {
            finding.blame(holding_party(run, *hold,
                                        fmt::format("took {} here", wording::lock_in_mode(run, hold->lock))));
        }
    }
    for (const ThreadId victim : waits.stuck_behind(members)) finding.add_victim(waiting_party(run, victim));
    return finding;
}

}  // namespace

Findings find_deadlocks(const Evidence& evidence) {
    Findings findings;
    for (const std::vector<ThreadId>& members : evidence.waits.deadlocks()) {
        if (goes_through_descriptor(evidence.run, members)) continue;
        if (members.size() != 1 || !waits_for_proxy_lock(evidence.run, members[0])) {
            add_or_merge(findings, explain(evidence.run, evidence.waits, members));
        } else if (const auto finding = explain_proxy_lock(evidence.run, evidence.line, members[0])) {
            add_or_merge(findings, *finding);
        }
    }
    std::ranges::stable_sort(findings, std::greater(),
                             [](const Finding& finding) { return finding.victims.size(); });
    return findings;
}

}  // namespace gputrace
