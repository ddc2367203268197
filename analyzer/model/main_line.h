// The few threads that matter in a stall: the job's first thread, whoever that waits for, and so on. The
// rest, such as workers with nothing to do, are bystanders.
#pragma once

#include <set>

#include "analyzer/model/crews.h"
#include "analyzer/model/doings.h"
#include "analyzer/model/wait_graph.h"

namespace gputrace {

class MainLine {
public:
    // Empty without a snapshot.
    MainLine(const Run& run, const WaitGraph& waits);

    // Those that were sighted, nearest first.
    const std::vector<ThreadId>& threads() const { return threads_; }

    // All the job's threads that may act.
    const std::vector<ThreadId>& actors() const { return actors_; }

    // The threads through which the line comes to this one, nearest first.
    std::vector<ThreadId> behind(ThreadId thread) const;

    // Whether the line goes on from it: it waits for particular threads.
    bool is_link(ThreadId thread) const { return links_.contains(thread); }

    // For a wait that has no holder: the latest signal of each other thread that has given one, newest first.
    std::vector<const Signal*> signals_to(ThreadId waiter) const;

    // What those signals are about, or 0.
    uint64_t object_of(ThreadId waiter) const;

    // For a condition, a queue, an event, a barrier or a bare futex, and for long enough.
    bool waits_without_holder(ThreadId waiter) const;

    // The same, with no timeout.
    bool waits_for_good(ThreadId waiter) const;

    // Likewise, through a proxy: the thread that serves it waits at one of the Manager's standard objects.
    bool is_held_up_by_a_manager(ThreadId client) const;

    // Whether any thread could yet end this one's wait by itself. Given the `kin` who used to, a
    // thread does not count that sleeps and wakes, and is like none of them. A heartbeat never does.
    // Unless the kin are known to have failed, these count too: one that has slept since it began; one at a
    // task, if the waiter is a pool's idle thread; and any in its process, if signals to it cannot be seen.
    enum class Kin { may_be_fine, have_failed };
    bool has_helper(ThreadId waiter, const std::vector<ThreadId>& kin = {},
                    Kin state = Kin::may_be_fine) const;

    // The thread that started it polls, as one does that watches a folder and starts a thread for each file.
    bool may_get_a_successor(ThreadId ended, ThreadId waiter) const;

    // Nothing but heartbeats has made progress for long enough, it has no helper, and no thread listens for
    // anything from outside that could wake it.
    bool is_standstill(ThreadId waiter) const;

    // The same, but a thread may be waiting for a client, as one that serves metrics does.
    bool is_standstill_but_for_servers(ThreadId waiter) const;

    // Whether it waits as a service does for the handler of the signal that stops it: for something that
    // nobody has ever given.
    bool may_await_stop_signal(ThreadId waiter) const;

    // The same, and by its name in the source that is an event for stopping.
    bool awaits_a_stop_event(ThreadId waiter) const;

    // Or it is an event that its file never sets, and what happened at `time` was long before the wait.
    bool has_turned_to_idling(ThreadId waiter, Time time) const;

    const Crews& crews() const { return crews_; }

    // A process's crew, less those that only serve a notebook.
    std::vector<ThreadId> job_s_crew(ProcessId process) const;

private:
    std::vector<ThreadId> programs_of_script() const;
    bool runs_a_command(ProcessId process) const;
    bool is_script_beside(ThreadId thread, ThreadId waiter) const;
    std::vector<ThreadId> next_of(ThreadId thread) const;
    std::vector<ThreadId> workers_at_tasks(ThreadId waiter) const;
    std::vector<ThreadId> inputs_of_pool(ThreadId waiter) const;
    std::vector<ThreadId> workers_of_loop(ThreadId loop) const;
    bool may_get_input(const std::vector<ThreadId>& crew) const;
    bool awaits_a_timer(ThreadId waiter) const;
    bool came_in_the_gap(ThreadId waiter, const Signal& signal) const;
    void keep_absent_members(const Thread& waiter, std::vector<const Signal*>& arrivals) const;
    bool is_heartbeat_beside(ThreadId thread, ThreadId waiter) const;
    bool is_quiet_but_for_heartbeats(ThreadId waiter) const;

    const Run& run_;
    const WaitGraph& waits_;
    Crews crews_;
    std::optional<ProcessId> kernel_;  // of a notebook, whose cell then stands for the job
    std::multimap<uint64_t, const Signal*> signals_;
    std::multimap<ThreadId, const Signal*> signals_by_thread_;
    std::vector<ThreadId> threads_;
    std::vector<ThreadId> actors_;
    bool has_listener_ = false;
    std::map<ThreadId, ThreadId> reached_from_;
    std::set<ThreadId> links_;
};

}  // namespace gputrace
