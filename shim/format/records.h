// The trace format, part 2: the record of each table. file.h has the rules that all of them follow.
#pragma once

#include <cstdint>

#include "shim/format/collectives.h"
#include "shim/format/comparison.h"
#include "shim/format/faults.h"
#include "shim/format/file.h"
#include "shim/format/resources.h"
#include "shim/format/wakers.h"

namespace gputrace::format {

// ---- Text, modules and stacks: written once, and shared with forked children --------------------

// Table::text. A string starts at a unit and runs through the following ones to its NUL.
struct TextUnit {
    char bytes[16];
};

// Table::modules. Only modules that appear in a stack are listed.
struct ModuleRecord {
    TextId path;  // commit
    uint8_t is_recorder;
    uint8_t build_id_size;
    uint8_t is_python;  // holds the interpreter
    uint8_t unused;
    uint64_t bias;   // run-time address minus ELF address
    uint64_t begin;  // run-time addresses, data included
    uint64_t end;
    uint8_t build_id[32];
};
static_assert(sizeof(ModuleRecord) == 64);

// Module ids from here up name no module, and give StackNode::offset another meaning.
inline constexpr ModuleId kFirstPseudoModule{0xffffff00};
inline constexpr ModuleId kNoModule{0xffffff00};  // generated code; the offset is the address
inline constexpr ModuleId kCutShort{0xffffff01};  // outermost node of a stack whose callers are unknown

// A Python frame. Its offset:
//  63      62                32 31                              0
// ┌───────┬────────────────────┬─────────────────────────────────┐
// │ entry │ line               │ TextId of "FUNCTION\nFILE"      │
// └───────┴────────────────────┴─────────────────────────────────┘
// An entry frame is the outermost of those that one native call of the evaluator runs.
inline constexpr ModuleId kPythonFrame{0xffffff02};
inline constexpr uint64_t kPythonEntryBit = uint64_t{1} << 63;
// Joins two stacks, so that neither is stored again for each of the other. `caller` is the native one,
// and the offset is the StackId of the Python one. Readers interleave them.
inline constexpr ModuleId kWithPython{0xffffff03};
// Set in a native node's offset if the frame is the evaluator's.
inline constexpr uint64_t kEvaluatorBit = uint64_t{1} << 63;

// Table::stacks, a prefix tree. A stack is its innermost node, and `caller` is always a lower index.
struct StackNode {
    StackId caller;
    ModuleId module;  // commit
    uint64_t offset;  // ELF address of a byte inside the call instruction
};
static_assert(sizeof(StackNode) == 16);

// ---- Events -------------------------------------------------------------------------------------

enum class Phase : uint8_t {
    returned,
    entered,     // a call that may take long; `returned` follows if it ever does
    thread_end,  // the events before this one are those of the thread whose tid is in `object`
};

enum class Detail : uint8_t { none, bytes, error_number, wait_status };

struct Event {
    Ticks time;
    uint64_t object;  // the lock, allocation, thread or process that the call is about
    StackId stack;
    int32_t result;
    //  63                                       16 15  14 13 12 11          0
    // ┌───────────────────────────────────────────┬──────┬─────┬─────────────┐
    // │ amount, whose meaning Detail gives        │Detail│Phase│   CallId    │
    // └───────────────────────────────────────────┴──────┴─────┴─────────────┘
    uint64_t packed;

    static constexpr uint64_t pack(CallId call, Phase phase, Detail detail, uint64_t amount) {
        constexpr uint64_t kMost = (uint64_t{1} << 48) - 1;
        return uint64_t(call) | uint64_t(phase) << 12 | uint64_t(detail) << 14 |
               (amount < kMost ? amount : kMost) << 16;
    }
    constexpr CallId call() const { return CallId(packed & 0xfff); }
    constexpr Phase phase() const { return Phase(packed >> 12 & 3); }
    constexpr Detail detail() const { return Detail(packed >> 14 & 3); }
    constexpr uint64_t amount() const { return packed >> 16; }
};
static_assert(sizeof(Event) == 32);

// Table::rings and Table::starter_rings: this header, then `capacity` events. Event n is in slot
// n % capacity. The slot of event `head` may be half written, so at most capacity - 1 events are valid.
//
// A lane is a series of threads that use one ring in turn. It begins on a starter ring and copies that
// into a full one when it runs out; of two rings with one lane, the larger counts.
struct RingHeader {
    uint32_t lane;  // commit
    uint32_t capacity;
    uint64_t head;
    int32_t tid;  // wrote the events after the last Phase::thread_end
    uint8_t unused[44];
};
static_assert(sizeof(RingHeader) == 64);

// Table::call_counts. One record per lane, call and stack, so that counting shares no cache line.
struct CallCounts {
    TextId name;  // commit
    CallId call;
    uint16_t unused;
    uint64_t count;  // calls begun
    uint64_t errors;
    Ticks elapsed;  // in calls that logged Phase::entered
    StackId stack;  // none for the calls of a lane that has too many sites
    uint8_t padding[28];
};
static_assert(sizeof(CallCounts) == 64);

// ---- Locks --------------------------------------------------------------------------------------

// Names one lock for as long as it exists, whatever else later has its address. With the top bit set,
// the lock is shared between processes and the id is a hash of its device, inode and offset. Otherwise
// the id means something within its image only. `none`: go by the address.
enum class LockId : uint64_t { none = 0 };
inline constexpr uint64_t kSharedLockBit = uint64_t{1} << 63;
constexpr bool is_shared(LockId id) { return (uint64_t(id) & kSharedLockBit) != 0; }

enum class LockKind : uint8_t { mutex = 1, rwlock, spin_lock, semaphore, python_lock, gil };

// Whether it can also be a signal, released by a thread that did not take it.
constexpr bool may_be_signal(LockKind kind) {
    return kind == LockKind::semaphore || kind == LockKind::python_lock;
}

// In Contention, the GIL has this address, and stands for time that its holder spent blocked.
inline constexpr uint64_t kGilAddress = 1;
enum class LockMode : uint8_t { exclusive, read };

enum LockFlag : uint8_t {
    kPrefersWriters = 1,  // a queued writer blocks new readers
    kByTrying = 2,        // taken by a call that cannot block
    kUnconfirmed = 4,     // at a fork or kill, the thread was just taking or releasing it
    kUsedAsLock = 8,      // a semaphore that has been posted by the thread that took it
    kNotALock = 16,       // a semaphore that counts, or is posted by a thread that did not take it
    kHasWriter = 32,      // a kPrefersWriters lock that someone has taken for writing
    kRobust = 64,         // a mutex that is handed on when its holder dies
    kRecursive = 128,     // its holder can take it again
};

// One use of a lock by one thread.
struct LockUse {
    uint64_t address;
    LockId id;
    StackId stack;
    LockKind kind;
    LockMode mode;
    uint8_t flags;  // LockFlag
    uint8_t unused;
};
static_assert(sizeof(LockUse) == 24);

// Written after the real acquisition and erased before the real release, so that what is recorded as
// held was held.
struct Hold {
    LockUse lock;  // commit: lock.address
    Ticks since;
};

enum class HolderState : uint32_t { unused, running, exited, left_behind_by_fork };

// Table::holds. A thread has as many blocks as it needs, and they outlive it while they hold anything.
struct HoldBlock {
    static constexpr unsigned kHolds = 14;
    HolderState state;  // commit
    ThreadSerial thread;
    ImageId image;  // the holder's, which in a forked child can be an ancestor
    int32_t pid;
    int32_t tid;
    Ticks ended;
    // A shared lock that the thread is taking or releasing. If it is killed now, it may have it.
    LockUse in_flight;  // commit: address
    uint8_t unused[8];
    Hold holds[kHolds];
};
static_assert(sizeof(HoldBlock) == 512);

// Table::order_facts: a thread took a lock, by a call that could have blocked for ever, while it held
// others. Each distinct fact is kept for a few threads, once between two of a thread's creates or joins.
struct OrderFact {
    static constexpr unsigned kMostHeld = 8;
    ThreadSerial thread;  // commit
    int32_t tid;
    Ticks time;
    Ticks since;  // the thread's start, or its latest create, fork, join or wait for a child
    uint32_t held_count;
    uint32_t under_gil;
    LockUse taken;
    LockUse held[kMostHeld];
    uint64_t rounds;  // round_bit of the thread's arrivals, each time that it did this; 0 if not known
};
static_assert(sizeof(OrderFact) == 256);

// The modulus keeps apart the phases of a loop with up to six barriers.
constexpr uint64_t round_bit(uint32_t arrivals) { return uint64_t{1} << arrivals % 60; }

// Table::lock_notes: what one image learned about a lock. Notes of all images add up.
struct LockNote {
    LockId id;       // commit
    StackId origin;  // where it was opened, or first taken
    uint8_t flags;   // kNotALock, kHasWriter
    char name[51];   // of a named semaphore
};
static_assert(sizeof(LockNote) == 64);

// Table::contention: finished waits for one lock from one stack. Once the table is crowded, further
// locks are added up by stack alone, with address 0.
struct Contention {
    LockUse lock;  // commit: lock.kind
    uint64_t waits;
    Ticks waited;
    Ticks longest;
};
static_assert(sizeof(Contention) == 48);

// ---- Threads and processes ----------------------------------------------------------------------

enum class WaitKind : uint8_t {
    call = 1,   // inside a library call that can take long
    lock,       // for `lock`
    condition,  // for the condition variable `object`, and then for the mutex `lock`
    barrier,    // `object`
    thread,     // `object` is a pthread_t
    child,      // `object` is a pid, or 0 for any
    fork,
    device,  // inside a CUDA call; `object` is its stream, event or allocation, and `owner` its device
};

enum WaitFlag : uint8_t {
    kTimed = 1,
    kSeenBusy = 2,  // it was not going to return at once
};

// Written before the real call and withdrawn after it, so that a blocked thread always has one.
struct Wait {
    LockUse lock;  // lock.stack is the stack of every kind of wait
    uint64_t object;
    Ticks since;  // without kSeenBusy, the time of the thread's previous event
    CallId call;
    WaitKind kind;
    uint8_t flags;  // WaitFlag
    int32_t owner;  // the tid that libc had for the lock's holder as the wait began, or 0
};
static_assert(sizeof(Wait) == 48);

enum class GilState : uint32_t { none, holds, waits };

// Table::threads. Records of threads that have ended and been joined or detached are reused, oldest
// first; gaps among the serials show that.
struct ThreadRecord {
    static constexpr unsigned kWaits = 4;
    ThreadSerial serial;  // commit
    int32_t tid;          // 0 until it runs
    uint64_t handle;      // pthread_t
    char name[80];
    ThreadSerial creator;
    StackId creation_stack;
    Ticks created;
    Ticks ended;   // 0 while it runs
    Ticks joined;  // 0 until then
    ThreadSerial joiner;
    uint32_t detached;
    GilState gil;
    StackId gil_stack;  // where it began to wait
    Ticks gil_since;
    uint32_t barriers;  // a bit for each that it has come to, by a hash of its address
    uint32_t arrivals;  // at any of them
    uint32_t team;      // their count; 0 if that has varied, one was shared, or it came with a lock held
    uint32_t unused[6];
    uint32_t wait_count;  // commit for `waits`
    Wait waits[kWaits];   // calls in flight, outermost first
};
static_assert(sizeof(ThreadRecord) == 384);

// Table::children. Records of children that have been waited for are reused, oldest first.
struct ChildRecord {
    int32_t pid;  // commit
    ThreadSerial creator;
    StackId creation_stack;
    ThreadSerial reaper;
    Ticks created;
    Ticks reaped;  // commit for `reaper` and `wait_status`
    int32_t wait_status;
    int32_t sent_signal;  // commit; the last SIGTERM, SIGINT or SIGKILL from its parent
    int32_t sender_tid;
    StackId sender_stack;
    Ticks sent;
};
static_assert(sizeof(ChildRecord) == 56);

// Table::exceptions: a Python exception that ended a thread or process; or, with `_feed` as its outermost
// frame, the first that a multiprocessing.Queue's feeder thread caught.
struct ExceptionRecord {
    TextId type;  // commit
    TextId message;
    StackId stack;  // where it was raised
    int32_t tid;
    Ticks time;
};
static_assert(sizeof(ExceptionRecord) == 24);

// A type that begins with one of these is that of the exception behind the thread's next: the first of its
// chain of causes and groups, or else the one that was being handled.
inline constexpr char kCauseMark = '<';
inline constexpr char kContextMark = '~';

// Stands for the middle of a long message.
inline constexpr char kOmission[] = "\n[...]\n";

}  // namespace gputrace::format
