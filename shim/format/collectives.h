// The trace format: communicators and their operations. Numbers for types, reductions and results are NCCL's.
#pragma once

#include <cstdint>

#include "shim/format/file.h"

namespace gputrace::format {

enum class CommunicatorId : uint32_t { none = 0 };  // counts an image's, from 1

// The record of one that has ended can be used again after so many more have. That leaves a gap in the ids.
inline constexpr uint32_t kEndedCommunicatorsKept = 8192;

enum class CommunicatorOrigin : uint8_t { unique_id = 1, split, shrink };
enum class CommunicatorState : uint8_t { creating = 1, ready, failed, destroyed, aborted };

// Table::communicators: one rank's part of one communicator, written as its creation begins.
struct CommunicatorRecord {
    Ticks time;  // commit
    // Equal in all its ranks: a hash of the unique id, of the split's position in the parent and its colour,
    // or of the ranks that a shrink leaves out.
    uint64_t name;
    CommunicatorId id;
    CommunicatorId parent;
    int32_t rank;  // with a parent, the key: ranks are in the order of their keys, then of the parent's ranks
    int32_t size;  // 0 with a parent
    StackId stack;
    int32_t tid;
    int16_t device;
    CommunicatorOrigin origin;
    CommunicatorState state;
    int32_t error;  // the first that NCCL reported for it as a whole
    Ticks ready;    // when a blocking creation returned, which it does on all ranks at about one time
    Ticks ended;
    StackId end_stack;
    uint32_t open_batch;  // operations of this batch are in a group that has not been ended
    uint64_t captured;    // operations that went into a graph. They have no records, nor do their replays.
};
static_assert(sizeof(CommunicatorRecord) == 80);

enum class Operation : uint8_t {
    all_reduce = 1,
    broadcast,
    reduce,
    all_gather,
    reduce_scatter,
    all_to_all,
    gather,
    scatter,
    split,
    send,
    receive,
};

inline constexpr uint8_t kCustomReduction = 5;  // its handle means nothing in another rank

// Table::collectives, written before the call. A communicator has channels: one for its collectives, and
// one for each peer and direction. The table has each communicator's last kKept operations, and a second
// copy of the last of each channel.
struct CollectiveRecord {
    static constexpr unsigned kKept = 512;
    Ticks time;         // commit
    uint64_t position;  // in its channel, from 1
    uint64_t count;
    uint64_t stream;
    Ticks blocked;  // how long the thread has been inside CUDA and NCCL calls so far
    CommunicatorId communicator;
    uint32_t batch;  // counts an image's launches; the operations of one group share one
    StackId stack;
    int32_t tid;
    int32_t peer;  // or the root
    Operation operation;
    uint8_t type;
    uint8_t reduction;
    uint8_t error;  // if NCCL refused it, and then the next one takes its position
};
static_assert(sizeof(CollectiveRecord) == 64);

}  // namespace gputrace::format
