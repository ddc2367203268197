// The trace format: crashes, and calls that the system refused.
#pragma once

#include <cstdint>

#include "shim/format/file.h"

namespace gputrace::format {

// What the system can run out of. Memory is in bytes, and the rest are counts.
enum class Limit : uint8_t {
    address_space,   // RLIMIT_AS
    data,            // RLIMIT_DATA
    open_files,      // RLIMIT_NOFILE
    user_processes,  // RLIMIT_NPROC; `used` counts every user's threads, so it is an upper bound
    cgroup_pids,     // of the enclosing cgroup with the least room
    cgroup_memory,   // likewise; `used` leaves out the page cache
    mappings,        // vm.max_map_count; `used` is counted at a refusal only
    shared_memory,   // /dev/shm, or the tmpfs that was found full
    system_threads,  // the lower of kernel.threads-max and kernel.pid_max
    system_memory,   // RAM and swap
    system_files,    // fs.file-max
    end,
};

struct Gauge {
    uint64_t limit;  // 0 if there is none, or it could not be read
    uint64_t used;
};

struct Readings {
    Gauge gauges[14];    // by Limit
    uint64_t oom_kills;  // in the process's memory cgroup so far, plus 1; 0 if unknown
    uint32_t cgroup_version;
    uint32_t unused;

    Gauge& operator[](Limit limit) { return gauges[unsigned(limit)]; }
    const Gauge& operator[](Limit limit) const { return gauges[unsigned(limit)]; }
};

// Table::limits: the first reading, and the latest two.
struct LimitRecord {
    Ticks time;        // commit
    uint64_t pending;  // bytes that had just been allocated, and so were not yet in use
    Readings readings;
};
static_assert(sizeof(LimitRecord) == 256);

enum class Request : uint8_t { thread = 1, process, memory, descriptor, shared_memory };

// Table::refusals: the calls from one stack that failed for want of something. The oldest is reused.
struct RefusalRecord {
    Ticks time;  // commit; of the latest
    uint64_t count;
    uint64_t bytes;         // asked for; a thread asks for its stack
    uint64_t thread_stack;  // the mean size of those made so far
    StackId stack;
    int32_t tid;
    int32_t error;
    Request request;
    uint8_t unused[3];
    char call[32];
    char path[64];  // of the full tmpfs
    Readings readings;
};
static_assert(sizeof(RefusalRecord) == 384);

// Table::shm_files: what had names in /dev/shm when the process first found that full. Of very many files, or
// deep folders, it has only a part.
struct ShmFilesRecord {
    Ticks time;              // commit
    uint64_t older_bytes;    // last changed before the program began
    uint64_t largest_bytes;  // of one file or folder
    char largest[104];
};
static_assert(sizeof(ShmFilesRecord) == 128);

enum CrashFlag : uint32_t {
    kStackOverflow = 1,
    kBadJump = 2,            // to `address`; the stack is that of the caller
    kExiting = 4,            // `exiting_tid` was running exit handlers
    kFinalizingPython = 8,   // the interpreter was shutting down
    kMapsWereRead = 16,      // so an empty `permissions` means that nothing is mapped at `address`
    kTerminated = 32,        // the C++ runtime called abort
    kHandlerExited = 64,     // the program's handler ended the process by exiting
    kMayHaveSurvived = 128,  // an abort that went to the program's handler, and was not seen to be left
    kUnwinding = 256,        // a C++ exception was on its way to a handler
};

// The call that took away the memory at a crash's address.
struct UnmappingRecord {
    Ticks time;  // commit
    uint64_t bytes;
    StackId stack;
    StackId origin;  // where the program had mapped it
    int32_t tid;
    char call[12];
    char name[56];  // of a library, without its folder
};

// Table::crashes: the signal that ended the image. Fields are filled in after the commit too, in the
// order of their worth, since any step can find the process too damaged to go on.
struct CrashRecord {
    Ticks time;  // commit
    int32_t signal;
    int32_t code;  // si_code
    uint64_t address;
    int32_t tid;
    int32_t sender;  // the pid, if it was sent by a call
    StackId stack;   // begins with the kernel's signal frame
    uint32_t flags;  // CrashFlag
    int32_t exiting_tid;
    StackId exit_stack;
    uint64_t mapping_begin;
    uint64_t mapping_end;
    Gauge file_system;  // that holds the mapped file, for SIGBUS
    char permissions[8];
    char path[256];
    char call[48];        // the outermost library call in flight
    char exception[128];  // the mangled type of the C++ exception that nothing caught
    char message[504];    // its what(), or libc's reason for aborting
    UnmappingRecord unmapping;
    StackId outer_stack;  // the outermost frames of one that overflowed, if `stack` lacks them
    StackId throw_stack;  // where the C++ exception was first thrown, or made
    int32_t throwing_tid;
    uint32_t unused;
};
static_assert(sizeof(CrashRecord) == 1136);

}  // namespace gputrace::format
