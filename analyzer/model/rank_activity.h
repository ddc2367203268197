// What a rank is doing as the trace ends, and whether it is going to stay that way.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "analyzer/model/communicators.h"
#include "analyzer/model/main_line.h"

namespace gputrace {

// Where the monitor saw the thread, or else where it waits.
StackRef stack_seen(const Run& run, ThreadId thread);

// "barrier" or "MPI_Allreduce", if the stack is inside a library that communicates between ranks.
std::string collective_call(const Stack& stack);

// One that gloo or a process group of PyTorch's has started. Not every build names them.
bool serves_a_process_group(const Run& run, const Thread& thread);

class RankActivity {
public:
    explicit RankActivity(const Run& run);

    // The thread that shows what the rank is doing. Frameworks issue collectives on one and wait on another.
    ThreadId thread(const Peer& peer) const;
    const Process& process(const Peer& peer) const { return run_[run_[peer.thread].process]; }
    bool shares_process(const Peer& peer) const;

    // Its process, and those that it started.
    std::vector<ProcessId> family(const Peer& peer) const;

    // Whether it could be waiting for the device or for other ranks, rather than for something of its own.
    bool may_wait_for_ranks(const Peer& peer) const;

    // Where ranks share a process, one thread can issue a rank's work and another wait for its device. That
    // other thread, if it has waited long.
    std::optional<ThreadId> synchronizer_of(const Member& member) const;

    // Whether the monitor saw it, and all that work for it, get nowhere.
    bool is_stalled(const Peer& peer) const;

    // That, or it has been inside one call for as long as makes a stall.
    bool has_waited_long(const Peer& peer) const;

    // Such as a request, a key or a disk, which may yet come.
    bool awaits_outside_input(const Peer& peer, const MainLine& line) const;

    // It, or a process that it waits for, is in one sleep of a few times GPUTRACE_STALL, which began with the
    // stall and has yet to end.
    bool will_wake_soon(const Peer& peer) const;

    // The thread, worker or child that waits for such input on its behalf.
    std::optional<ThreadId> fetcher_of(const Peer& peer, const MainLine& line) const;

    // The exception with which it ended as a collective call timed out, or null.
    const Exception* timeout_of(const Peer& peer) const;

    // Whether it was still at work when `waiter` timed out, however the job's teardown then ended it.
    bool was_too_slow_for(const Peer& peer, const Peer& waiter) const;

    // Whether it ended by itself while `waiter` went on, and not together with the whole job.
    bool has_left(const Peer& peer, const Peer& waiter) const;

private:
    const Run& run_;
    std::multimap<ProcessId, ThreadId> threads_;
    std::multimap<ProcessId, ProcessId> children_;
    std::map<ProcessId, size_t> ranks_in_;
};

}  // namespace gputrace
