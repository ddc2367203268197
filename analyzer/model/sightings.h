// The part of the model that the monitor adds: what no hook can see.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "analyzer/model/resources.h"
#include "analyzer/symbols/frame.h"

namespace gputrace {

enum class Activity {
    blocked,    // in one system call, throughout
    polling,    // wakes, finds nothing changed, and sleeps again
    spinning,   // the same without sleeping
    computing,  // or anything else that changes something
    stopped,    // by a signal or a debugger
};

// What a thread's system call waits for.
enum class Awaited {
    unknown,
    time,
    futex,
    child,
    pipe_data,  // or a socket pair's
    pipe_room,
    file_lock,
    outside,  // a terminal, a socket, or a process that is not the job's
    disk,     // or a driver
    signal,
    tasks,  // of its asyncio event loop, which has no descriptor, and no timer but a ticker's
};

// One that waits, or one that has failed and whose result nobody has asked for.
struct AsyncTask {
    Stack stack;
    bool is_first = false;        // the loop runs until this one ends
    bool awaits_tasks = false;    // one, or a gather
    std::string primitive_class;  // "Lock", if it is inside one of asyncio.locks
    std::string exception;
    std::string message;

    bool has_failed() const { return !exception.empty(); }
};

// One that a thread is cleaning up after, in a `finally` or the like.
struct PendingException {
    std::string type;
    std::string message;
    Stack stack;
};

// A signal of the kind that crashes, whose handler the thread is inside.
struct HandledFault {
    int signal = 0;
    int code = 0;
    uint64_t address = 0;
    int32_t sender = 0;
    Stack stack;           // where it struck
    bool repeats = false;  // or else the handler returns, and it strikes again
};

// In place of a system call, for a thread that waits out SQLite's busy timeout.
inline constexpr const char* kBusyDatabase = "SQLite";

// What a snapshot says of a thread's doings, apart from what it refers to.
struct Doing {
    Activity activity = Activity::blocked;
    Awaited awaited = Awaited::unknown;
    std::string system_call;  // empty outside one
    bool is_timed = false;
    bool is_for_local_client = false;  // it accepts at an address that only the job knows
    bool is_unaccepted = false;        // its connection, by its own process's server
    bool is_private_futex = false;     // though it is in shared memory
    bool is_open_to_others = false;    // a semaphore that any program can open by its name
    bool awaits_a_stale_file = false;  // `object` is a lock file that no process has open
    uint64_t retried_lock = 0;         // the address of one that it keeps trying in vain
    std::string object;                // a pipe's or file's name, or the symbol at a futex
    std::string far_end;               // likewise, of the one socket that it waits to read from
    uint64_t address = 0;              // of the futex; or the child's pid, 0 for any
    int32_t taken_by = 0;              // the pid that locked the file
    uint64_t longest_sleep = 0;        // that is left of one, in nanoseconds; or 0 if that is not known
    double cpu_share = 0;
    std::string loop;              // the source line that heads the loop that it polls or spins in
    bool lacks_source = false;     // the file of its own code is gone, or has changed: no loop was read
    bool loop_is_bare = false;     // it has no condition, and one statement
    bool loop_never_ends = false;  // of the loop that it has a timed wait in: see monitor::Loop
    bool loop_only_ticks = false;
    bool loop_observes = false;
    bool loop_only_sleeps = false;
    bool loop_acts_in_time = false;
    bool loop_only_waits = false;
    bool loop_follows_a_file = false;
    bool is_handling_ctrl_c = false;        // in Python's `except` or `finally`
    bool waits_aloud = false;               // it prints or counts in a loop that does nothing but wait
    bool repeats_its_wait = false;          // after each timeout, and nothing else ends that loop
    bool awaits_a_first_contact = false;    // in `accept` or opening a FIFO, in no loop but one that counts
    bool acts_on_timeout = false;           // of a queue's get: it then does more than try again
    std::vector<AsyncTask> tasks;           // of an idle event loop
    std::vector<PendingException> pending;  // at most one
    std::vector<HandledFault> faults;       // likewise
};

// Bit 0 is for signal 1.
struct SignalMasks {
    uint64_t caught_signals = 0;
    uint64_t ignored_signals = 0;
    uint64_t pending_signals = 0;

    static bool has(uint64_t mask, int signal) { return (mask >> (signal - 1) & 1) != 0; }
};

// A thread, as the snapshot of the last stall found it.
struct Sighting : Doing {
    StackRef stack;
    Time since{};                      // it has done this at least since then
    bool is_lasting = false;           // for GPUTRACE_STALL
    std::optional<ThreadId> owner;     // of the futex
    std::vector<ProcessId> peers;      // that have the pipe's other end, or keep the file lock
    std::vector<std::string> retries;  // the recorded calls that it keeps making in vain
    Time last_ran{};                   // as noticed by the next sample

    // So long that the job had gone on from whatever happened then.
    bool began_long_after(Time time) const { return since - time > std::chrono::seconds(10); }
};

// A stretch without progress that lasted until the job was ended, or lasts until now.
struct Stall {
    Time since{};
    Time seen{};
};

// What a process used at one moment.
struct Usage {
    Time time{};
    Time cpu{};
    uint64_t resident = 0;
    uint64_t threads = 0;
    uint64_t descriptors = 0;
};

// What NVML last said of a card.
struct GpuUsage {
    std::string host;
    std::string uuid;
    std::string name;
    int index = 0;
    int architecture = 0;
    int utilization = 0;  // percent
    uint64_t used = 0;
    std::vector<std::pair<int32_t, uint64_t>> used_by_pid;
};

struct PastStall {
    Time since{};
    Time until{};
    ThreadId thread{};
    StackRef stack;
    // A proved hang, which only the end of that thread's process got the job out of.
    bool was_fatal = false;
};

// A main thread that was computing, and had written nothing for long. It may be in an endless loop.
struct Glimpse {
    StackRef stack;
    Time since{};
    Time seen{};
};

// A thread that was seen in the driver's compiler.
struct Compilation {
    ThreadId thread{};
    StackRef stack;
    Time since{};
    Time seen{};
    std::string library;            // empty if no library on the stack has device code
    std::vector<int> machine_code;  // the library's architectures
    int architecture = 0;           // the device's, or 0
    bool is_over = false;
};

// The latest time that one thread did one thing to one condition variable, semaphore or Python lock.
struct Signal {
    format::SignalKind kind{};
    uint64_t object = 0;  // see format::SignalRecord
    ThreadId thread{};
    StackRef stack;
    Time time{};
    uint32_t count = 0;
};

// The places of one counting semaphore that one thread has taken from one stack, and not given back.
struct Places {
    uint64_t object = 0;             // as in a Signal
    std::optional<ThreadId> thread;  // none if it ended so long ago that its record is gone
    int32_t tid = 0;
    StackRef stack;
    Time since{};  // the latest take
    uint32_t count = 0;
    bool has_given_back = false;           // other places
    bool is_handed_over = false;           // then it stands for the whole semaphore
    bool is_meant_to_be_released = false;  // as for a Hold
    bool is_taken_by_with = false;
};

// How a process that failed was last seen.
struct LastWords {
    ProcessId process{};
    int32_t tid = 0;
    StackRef stack;
    int32_t killer_tid = 0;  // if the job itself sent the signal
    StackRef killer_stack;
    bool follows_a_kill = false;  // by another of the job's processes, of it or of some group
};

// A signal to end, that a process sent to a child which was still there at the snapshot.
struct SurvivedSignal {
    enum class Fate { handled, ignored, pending };
    ProcessId target{};
    int signal = 0;
    int32_t tid = 0;
    StackRef stack;
    Time time{};
    Fate fate = Fate::handled;
    StackRef handler;  // where Python code set it
    bool is_handler_inherited = false;
};

struct Watch {
    enum class Monitor { absent, present, cannot_hide, died };
    Monitor monitor = Monitor::absent;
    std::optional<Time> seen;  // when the threads were sighted; their waits and holds are as they were then
    std::vector<std::string> gaps;  // what the monitor was not allowed to see, a sentence each
    std::vector<PastStall> past_stalls;
    std::vector<Glimpse> glimpses;
    std::vector<Compilation> compilations;
    std::vector<GpuUsage> gpus;
    std::vector<Signal> signals;
    std::vector<Places> places;
    std::vector<LastWords> last_words;
    std::vector<LastWords> exits_in_tasks;         // of a pool's or a DataLoader's workers, with status 0
    std::vector<SurvivedSignal> survived_signals;  // the latest for each child
};

}  // namespace gputrace
