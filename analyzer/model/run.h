// What happened in a run, in the user's terms. Diagnoses and outputs see this, never the files.
#pragma once

#include <chrono>
#include <cstdint>
#include <deque>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "analyzer/model/faults.h"
#include "analyzer/model/profiling.h"
#include "analyzer/model/ranks.h"
#include "analyzer/model/resources.h"
#include "analyzer/model/sightings.h"
#include "analyzer/symbols/names.h"
#include "shim/format/records.h"

namespace gputrace {

using format::HolderState;
using format::LockKind;
using format::LockMode;
using format::WaitKind;

// Equal for the same lock, in whichever process and at whichever address.
struct LockId {
    enum class Basis : uint8_t { address, lifetime, shared };
    Basis basis = Basis::address;
    ProcessId process{};  // unless shared
    uint64_t value = 0;

    bool is_shared() const { return basis == Basis::shared; }
    auto operator<=>(const LockId&) const = default;
};

struct LockUse {
    LockId id;
    uint64_t address = 0;
    StackRef stack;
    LockKind kind = LockKind::mutex;
    LockMode mode = LockMode::exclusive;
    uint8_t flags = 0;

    bool has(format::LockFlag flag) const { return (flags & flag) != 0; }
};

// What the run's processes learned about one lock.
struct LockNote {
    uint8_t flags = 0;
    std::string name;
    StackRef origin;
    size_t order = 0;  // in which the notes were made
};

struct Ending {
    enum class Kind { unknown, running, exited, killed, replaced };
    Kind kind = Kind::unknown;
    int code = 0;  // exit status or signal
    Time time{};   // now, if it is running; its last sign of life, if unknown
    bool by_oom_killer = false;
    bool breaks_off_a_hang = false;   // then a status of 0 does not mean that it had finished
    bool by_processor_limit = false;  // a hard one, with SIGKILL

    bool is_over() const { return kind != Kind::running && kind != Kind::unknown; }
    bool is_clean() const { return kind == Kind::exited && code == 0 && !breaks_off_a_hang; }
};

// Where a process began to use CUDA.
struct CudaStart {
    int32_t tid = 0;
    StackRef stack;
};

// The last signal to end that a process had from its parent.
struct Dismissal {
    int signal = 0;
    int32_t tid = 0;
    StackRef stack;
    Time time{};
};

// Who started a program, where that made no recorded call and so has no thread until the monitor sees one.
struct Starter {
    std::optional<ThreadId> thread;
    StackRef stack;
};

struct Process {
    int32_t pid = 0;
    std::string host;
    std::string command;
    std::map<std::string, std::string> environment;
    uint64_t python_version = 0;  // 12 for 3.12
    std::optional<ProcessId> parent;
    std::optional<ProcessId> replaced_by;
    std::optional<ThreadId> main_thread;
    bool is_forked = false;  // from `parent`, whose locks it has copies of
    int32_t forking_tid = 0;
    StackRef fork_stack;
    Starter starter;
    std::optional<CudaStart> cuda_start;
    Time started{};
    Ending ending;
    std::optional<StackRef> python_exit;  // where it asked for its status; set with the last words
    std::optional<Time> reaped;
    Dismissal dismissal;
    std::vector<Time> asked_to_stop;         // by signals that Python handled: the ends of their bursts
    Time last_fault = Time::min();           // a crash that was no abort
    uint64_t acquisitions = 0;               // the last step of its sites' clock
    Time knows_threads_since = Time::min();  // every later create and join is on record
    bool knows_all_lock_ends = true;         // every freed lock was noticed
    bool knows_all_semaphores = true;
    bool samples_heap_finely = true;     // or else coarsely, or not at all
    bool handles_a_stop_signal = false;  // at the snapshot
    SignalMasks signals;                 // likewise
    std::vector<Usage> usage;            // by time; empty without a monitor

    // As the command names it.
    std::string_view program() const { return std::string_view(command).substr(0, command.find(' ')); }
};

struct Wait {
    WaitKind kind = WaitKind::lock;
    std::string call;
    uint64_t object = 0;
    LockUse lock;  // its stack is the wait's, whatever the kind
    Time since{};
    bool is_timed = false;
    bool was_seen_busy = true;
    int32_t owner_tid = 0;
    std::optional<int> device = std::nullopt;
};

struct Thread {
    ProcessId process{};
    int32_t tid = 0;
    uint64_t handle = 0;
    std::string name;
    std::optional<ThreadId> creator;  // in the parent, for a process's main thread
    StackRef creation_stack;
    Time created{};
    std::optional<Time> ended;
    std::optional<ThreadId> joiner;
    Time joined{};
    std::optional<Wait> wait;  // the innermost, as the trace ends
    std::optional<Sighting> sighting;
    uint32_t barriers = 0;  // both as in format::ThreadRecord
    uint32_t team = 0;
};

// A wait that is for no lock, thread or child, and the threads that could end it.
struct Dependency {
    // What `on` has that the waiter needs.
    enum class Link { lock, task, callback, collective };

    ThreadId waiter{};
    std::vector<ThreadId> on;
    bool needs_only_one = false;
    std::string why;  // follows the waiter's name: "waits for room in a full pipe"
    Link link = Link::lock;
};

struct Hold {
    LockUse lock;
    Time since{};
    HolderState state = HolderState::running;
    ProcessId process{};  // whose copy of the lock this is
    std::optional<ProcessId> holder_process;
    std::optional<ThreadId> holder;
    int32_t pid = 0;
    int32_t tid = 0;
    Time holder_ended{};
    bool is_meant_to_be_released = false;  // by the function that took it; looked up only if someone waits
};

struct OrderFact {
    ProcessId process{};
    std::optional<ThreadId> thread;
    int32_t tid = 0;
    Time time{};
    Time since{};  // no create or join has ordered the thread after anything between this and `time`
    LockUse taken;
    std::vector<LockUse> held;
    bool is_under_gil = false;
    uint64_t rounds = 0;  // see format::OrderFact
};

// What a worker raised, where another process raises an exception with that traceback as its message.
struct RelayedException {
    std::string type;
    std::string message;  // its first line
    Stack stack;
};

// The exception that another was raised from, or has as its first member.
struct EarlierException {
    std::string type;
    std::string message;
    StackRef stack;
    bool is_only_context = false;  // it was being handled, and may have had no part
};

// One that nothing caught, or that nothing came of.
struct Exception {
    std::string type;
    std::string message;
    int32_t tid = 0;
    StackRef stack;
    Time time{};
    std::optional<RelayedException> relayed = {};
    bool was_caught = false;  // by a handler that only went on to exit with status 1
    std::optional<EarlierException> cause = {};

    // A tid comes round again in a long job.
    bool is_of(const Thread& thread) const {
        return thread.process == stack.process && thread.tid == tid && thread.created <= time;
    }

    // Its type and message, with those of what was behind it.
    std::string words() const {
        return type + " " + message + (cause ? " " + cause->type + " " + cause->message : "");
    }
};

struct Contention {
    LockUse lock;
    uint64_t waits = 0;
    Time waited{};
    Time longest{};
};

struct CallTotals {
    uint64_t count = 0;
    uint64_t errors = 0;
    Time elapsed{};
};

struct Loss {
    std::string name;
    std::string meaning;
    uint64_t count = 0;
    bool is_everyday = false;  // most jobs have it, so it is left to `stats` and to JSON
};

struct Run {
    std::string id;
    std::vector<std::string> folders;
    std::vector<std::string> other_runs;
    std::chrono::sys_time<Time> began;
    Time reading_took{};  // before the "now" of a process that is running

    std::vector<Process> processes;
    std::vector<Thread> threads;
    std::vector<Hold> holds;
    std::vector<OrderFact> order_facts;
    std::map<LockId, LockNote> lock_notes;
    std::vector<Contention> contention;
    std::vector<Exception> exceptions;
    std::vector<Exception> dropped_items;    // what a multiprocessing.Queue's feeder caught while it pickled
    std::vector<Exception> kept_exceptions;  // by futures, whose outcome nobody has asked for
    std::vector<Site> sites;
    std::vector<Card> cards;
    std::vector<Failure> failures;
    std::vector<FailedCall> failed_calls;
    std::vector<Launch> launches;  // by process and time
    std::vector<CachingAllocator> allocators;
    std::map<std::string, CallTotals> calls;
    std::vector<Dependency> dependencies;
    std::optional<Stall> stall;
    Watch watch;
    Faults faults;
    Ranks ranks;
    Profiling profiling;
    std::optional<ProcessId> left_running;  // by the script that was the first process

    std::vector<Loss> losses;  // of every kind, also those that are zero
    uint64_t overwritten_events = 0;
    std::vector<std::string> damage;

    std::unique_ptr<Names> names;
    std::deque<Stack> adopted_stacks;  // numbered down from the highest StackId, which no table reaches

    const Process& operator[](ProcessId process) const { return processes[size_t(process)]; }
    const Thread& operator[](ThreadId thread) const { return threads[size_t(thread)]; }
    const Card& operator[](CardId card) const { return cards[size_t(card)]; }
    const Stack& operator[](StackRef stack) const {
        const size_t adopted = ~uint32_t(stack.id);
        return adopted < adopted_stacks.size() ? adopted_stacks[adopted] : names->stack(stack);
    }

    bool has_lost(format::Loss loss) const {
        return size_t(loss) < losses.size() && losses[size_t(loss)].count != 0;
    }

    // For a stack that is in no table of the trace.
    StackRef adopt(ProcessId process, Stack stack) {
        if (names != nullptr) names->mark(process, stack);
        adopted_stacks.push_back(std::move(stack));
        return {process, format::StackId(~uint32_t(adopted_stacks.size() - 1))};
    }

    // What the process became after any execs.
    ProcessId last_image(ProcessId process) const {
        while (const auto next = (*this)[process].replaced_by) process = *next;
        return process;
    }

    // The latest that had been created by then, if the number has been reused.
    std::optional<ThreadId> thread_with(ProcessId process, int32_t tid, Time time = Time::max()) const {
        for (size_t i = threads.size(); i-- > 0;) {
            if (threads[i].process == process && threads[i].tid == tid && threads[i].created <= time)
                return ThreadId(i);
        }
        return std::nullopt;
    }

    // The job's first process, as it ended. Under a profiler, or after a script that only started it, it is
    // not the run's first.
    ProcessId root() const { return last_image(left_running.value_or(profiling.first_of_job)); }
    const Ending& ending() const {
        return ranks.failure ? (*this)[*ranks.failure].ending : (*this)[root()].ending;
    }

    std::optional<ThreadId> thread_of(const Exception& exception) const {
        return thread_with(exception.stack.process, exception.tid, exception.time);
    }

    bool is_of_holder(const Exception& exception, const Hold& hold) const {
        return hold.holder ? exception.is_of((*this)[*hold.holder])
                           : exception.stack.process == hold.holder_process && exception.tid == hold.tid &&
                                 exception.time >= hold.since;
    }

    bool is_noted(const LockUse& lock, format::LockFlag flag) const {
        const auto note = lock_notes.find(lock.id);
        return lock.has(flag) || (note != lock_notes.end() && (note->second.flags & flag) != 0);
    }
};

}  // namespace gputrace
