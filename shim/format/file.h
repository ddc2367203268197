// The trace format, part 1: folders, files and chunks. This header and records.h are its specification.
//
//   TRACE/                        GPUTRACE_DIR; any number of runs
//     run-DATE-ID/                one root process and its descendants
//       whole | incomplete        an empty file, renamed when a process cannot record everything
//       outcome.json              written by `gputrace run`: {"pid", "wait_status", "monotonic_ns"}
//       monitor-*, snapshot-*, verdict-*    the monitor's: see analyzer/read/observations.h
//       PID-IMAGE.gpt             one file per process image; fork and exec each start a new one
//
//   .gpt file   ┌────────────┬───────┬───────┬─────────┬───────┬──
//               │ FileHeader │ chunk │ chunk │ (zeros) │ chunk │ ...    each at a multiple of kAlignment
//               └────────────┴───────┴───────┴─────────┴───────┴──
//   chunk       ┌─────────────┬───────────────┬───────────────────┬──
//               │ ChunkHeader │ record[first] │ record[first + 1] │ ...
//               └─────────────┴───────────────┴───────────────────┴──
//
// A table is all the chunks of one kind, in any order. Numbers are little-endian.
//
// The writer can be killed between any two instructions. So every record has one field, marked
// "commit", that is written last, and is zero while the record is unused or being rewritten.
//
// Files hold no paths of the trace, no file offsets and nothing that needs a final write. They can be
// kept on local storage and copied to the trace folder at any moment, and any chunk can be left out of
// a copy. That is how an ended process becomes a summary: without its rings, but with the stacks,
// modules and text that its children refer to.
//
// The format grows without a new version by new tables, by fields at the end of a record, and by new
// enumerators. Readers skip what they do not know, and read missing fields as zero. Any other change
// raises kVersion and FileHeader::oldest_reader.
#pragma once

#include <cstdint>

namespace gputrace::format {

inline constexpr uint32_t kVersion = 1;
inline constexpr uint64_t kFileMagic = 0x4543415254555047;   // "GPUTRACE"
inline constexpr uint64_t kChunkMagic = 0x4b4e554843545047;  // "GPTCHUNK"
inline constexpr uint64_t kAlignment = 4096;

inline constexpr char kRunPrefix[] = "run-";
inline constexpr char kImageSuffix[] = ".gpt";
inline constexpr char kWholeMarker[] = "whole";
inline constexpr char kIncompleteMarker[] = "incomplete";
inline constexpr char kOutcomeFile[] = "outcome.json";
// Followed by HOST-PIDNAMESPACE. A monitor holds an open-file-description lock on as many bytes of it as
// its pid says.
inline constexpr char kMonitorClaim[] = "monitor-claim-";
// An empty file: a process of the run adopts orphans, and so would be handed the monitor as its child.
inline constexpr char kCannotHideMarker[] = "monitor-cannot-hide";

enum class ImageId : uint64_t { none = 0 };       // random, so equal pids on two hosts do not collide
enum class ThreadSerial : uint32_t { none = 0 };  // counts an image's threads; never reused, unlike a tid
enum class StackId : uint32_t { none = 0 };       // index in Table::stacks
enum class ModuleId : uint32_t { none = 0 };      // index in Table::modules
enum class TextId : uint32_t { none = 0 };        // index in Table::text
enum class CallId : uint16_t { none = 0 };        // named by CallCounts

// A reading of the image's clock. ClockAnchors translate it.
using Ticks = uint64_t;

enum class Table : uint32_t {
    text = 1,
    modules,
    stacks,
    threads,
    rings,
    starter_rings,  // small rings, so that a thread with little to say takes little room
    call_counts,
    holds,
    order_facts,
    lock_notes,
    contention,
    sites,
    allocations,
    children,
    devices,
    failures,
    launches,
    exceptions,
    crashes,
    refusals,
    limits,
    communicators,
    collectives,
    signals,
    libraries,
    cuda_sequence,
    places,
    kept_exceptions,
    failed_calls,
    shm_files,
    end,
};

struct ChunkHeader {
    uint64_t magic;  // commit
    Table table;
    uint32_t record_size;
    uint32_t first;
    uint32_t count;
    uint8_t unused[40];
};
static_assert(sizeof(ChunkHeader) == 64);

// Every way in which a trace can know less than what happened: name, and what was lost.
#define GPUTRACE_LOSSES(X)                                                                              \
    X(nested_calls, "calls made by a signal handler that interrupted the recorder")                     \
    X(early_calls, "calls made before the recorder could start")                                        \
    X(untracked_calls, "calls by threads that the recorder had no room for")                            \
    X(file_space, "times that the trace file could not grow")                                           \
    X(stacks, "stacks that could not be stored")                                                        \
    X(holds, "held locks that could not be stored")                                                     \
    X(known_locks, "locks that could not be told apart from others")                                    \
    X(lock_notes, "facts about how a lock is used that could not be stored")                            \
    X(order_facts, "lock-order facts dropped from a full or busy table")                                \
    X(deep_nesting, "acquisitions under too many other locks to record their order")                    \
    X(contention, "lock waits left out of the contention totals")                                       \
    X(allocations, "allocations, handles or threads left out of the leak timelines")                    \
    X(threads, "threads whose creation could not be stored")                                            \
    X(children, "child processes whose start or end could not be stored")                               \
    X(cuda_variants, "CUDA functions handed out in a form that has no hook")                            \
    X(cuda_queries, "times that the driver could not say which device a call was for")                  \
    X(null_outputs, "CUDA calls that succeeded without giving a handle")                                \
    X(graph_allocations, "allocations captured into graphs, which are not counted")                     \
    X(python_layout,                                                                                    \
      "Python interpreters of a kind that is not known (PyPy, or too new), "                            \
      "whose frames and locks are not seen")                                                            \
    X(python_hooks, "Python lock types or exception hooks that could not be found")                     \
    X(exceptions, "Python exceptions that could not be stored")                                         \
    X(sandboxed, "processes that were no longer recorded once they put themselves in a sandbox")        \
    X(faults, "crashes or refused calls that could not be stored")                                      \
    X(collectives, "communicators or NCCL operations that could not be stored")                         \
    X(size_cap, "records or processes left out to keep the run within GPUTRACE_MAX_SIZE")               \
    X(outer_frames, "stacks cut short in a process that has had very many different ones")              \
    X(old_communicators, "communicators that had ended long before, and made way for new ones")         \
    X(old_sticky_errors, "sticky CUDA errors that were got over, and made way for later ones")          \
    X(python_names, "Python functions left unnamed in a process that has had very many different ones") \
    X(callers, "stacks cut so short that different call sites can pass for one")                        \
    X(old_signals, "records of who last signalled a queue or condition that made way for later ones")   \
    X(closed_holds, "holders of closed semaphores that made way for later ones")                        \
    X(fork_nesting, "acquisitions by fork handlers under too many other locks to record their order")

enum class Loss : uint32_t {
#define GPUTRACE_ENUMERATOR(name, meaning) name,
    GPUTRACE_LOSSES(GPUTRACE_ENUMERATOR)
#undef GPUTRACE_ENUMERATOR
};

// At most this many native frames, or Python ones, are left of a stack that counts as Loss::callers.
inline constexpr unsigned kFewFrames = 4;

enum class ClockSource : uint32_t { monotonic_ns, cycle_counter };

struct ClockAnchor {
    Ticks ticks;
    uint64_t monotonic_ns;
};

enum class ImageState : uint32_t {
    running,   // or killed: only the parent's ChildRecord or outcome.json can say
    exited,    // exit_code is valid
    replaced,  // by exec
};

// Offsets in CPython's structures, by which the monitor reads its stacks from outside. 0 stands for a field
// that the version lacks, where a comment says so.
struct PythonLayout {
    uint16_t thread_id;
    uint16_t thread_frame;   // to the innermost frame, or
    int16_t indirect_frame;  // unless negative, to a structure that has it at this offset
    uint16_t frame_previous;
    uint16_t frame_code;
    uint16_t frame_position;  // a pointer into the code object, or before 3.11 an index
    uint16_t frame_is_entry;  // or 0
    uint16_t frame_owner;     // or 0; from 3.12 an entry is marked by a frame that the evaluator owns
    uint16_t code_name;
    uint16_t code_file;
    uint16_t code_instructions;  // or 0
    uint16_t index_scale;        // bytes per unit of frame_position, before 3.11
    uint16_t ascii_text;
    uint16_t wide_text;
    uint16_t code_first_line;
    uint16_t code_lines;
    uint16_t frame_globals;
    uint16_t frame_locals;
    uint16_t code_stack_size;
    uint16_t code_locals;  // how many
};

// How a free-threaded build's objects differ. All zeros for one with a GIL.
struct PythonVariant {
    uint16_t header_growth;  // the bytes by which an object's type, and all that follows, lie further on
    uint16_t string_shift;   // the same for the flags of a str, in bits
    // From 3.14 each thread runs a copy of the instructions. A code object points to their number and
    // addresses, and a frame has the index of its own; 0 is the original.
    uint16_t code_copies;
    uint16_t frame_copy;

    bool is_free_threaded() const { return header_growth != 0; }
};

// People press Ctrl-C again, and schedulers repeat themselves. Both times are of CLOCK_MONOTONIC, or 0.
struct SignalBurst {
    static constexpr uint64_t kLongestGapNs = 30'000'000'000;
    uint64_t first_ns;
    uint64_t last_ns;
};

struct FileHeader {
    uint64_t magic;  // commit
    uint32_t version;
    uint32_t oldest_reader;  // the lowest kVersion that reads this file correctly

    // Identity. Images with the same boot_id, pid_namespace, pid and kernel_start are one process.
    ImageId image;
    int32_t pid;
    int32_t parent_pid;
    uint64_t pid_namespace;
    uint64_t kernel_start;  // field 22 of /proc/PID/stat
    char boot_id[40];
    char host[72];
    TextId command;      // arguments, separated by spaces
    TextId environment;  // NAME=VALUE lines for a fixed list of variables; a launcher's job id is among them

    // Fork. Text, modules and stacks below these indexes are those of the parent's image.
    ImageId forked_from;
    ThreadSerial forking_thread;
    int32_t forking_tid;
    StackId fork_stack;
    uint32_t first_text;
    uint32_t first_module;
    uint32_t first_stack;

    // Time. `latest[anchors % 2]` is complete, and is renewed at least each time the image's age doubles.
    ClockSource clock;
    uint32_t anchors;
    uint64_t start_realtime_ns;
    ClockAnchor start;
    ClockAnchor latest[2];

    // End.
    Ticks ended;
    int32_t exit_code;
    ImageState state;  // commit for the two fields above

    // Non-zero if the allocator frees memory without calling the `free` hook, so that two locks which
    // had one address at different times may have been taken for one.
    uint32_t frees_unseen;
    uint32_t uses_cuda;
    uint64_t losses[64];  // by Loss

    uint16_t architectures[16];  // of the first devices: 86 for sm_86, or 0
    PythonLayout python;
    uint64_t python_code_type;  // commit for `python`: the address of PyCode_Type
    uint64_t python_version;    // 12 for 3.12

    StackId python_handlers[16];  // by signal: where Python code last gave it a handler

    uint64_t size;  // the file has at least this many bytes, unless it has been cut off

    // The main thread's last sys.exit, new SystemExit or os._exit(0). What follows it can wrap the ring.
    StackId python_exit;  // commit
    int32_t python_exit_status;

    uint64_t python_runtime;  // the address of _PyRuntime; python_code_type commits it

    SignalBurst python_signals[16];  // by signal to stop: the latest that the interpreter's handler got

    PythonVariant python_variant;  // python_code_type commits it
};
static_assert(sizeof(FileHeader) == 1240);

}  // namespace gputrace::format
