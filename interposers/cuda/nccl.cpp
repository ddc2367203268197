// NCCL. A collective returns once it is on its stream, so the hang shows later, in some other call: what
// tells who is missing is each rank's position in each communicator.
#include <cstring>

#include "interposers/cuda/cuda_call.h"
#include "shim/collectives.h"
#include "shim/containers/hash_index.h"
#include "shim/monitor.h"

#define GPUTRACE_NCCL_HOOK(symbol, handler, ...)   \
    using Type_of_##symbol = int (*)(__VA_ARGS__); \
    GPUTRACE_LIBRARY_HOOK(of_##symbol, #symbol, #symbol, library, false, Type_of_##symbol, handler)

namespace gputrace::interposers {
namespace {

using format::CommunicatorOrigin;
using format::CommunicatorState;
using format::Operation;

// NCCL is no part of the toolkit, so these stand for the types of its header. Enumerations are ints.
using Comm = struct ncclComm*;
struct UniqueId {
    uint64_t words[16];
};

constexpr int kInProgress = 7;
constexpr int kNoColour = -1;

bool has_failed(int result) { return result != 0 && result != kInProgress; }

uint64_t name_of(const UniqueId& id) {
    uint64_t name = 0;
    for (const uint64_t word : id.words) name = shim::hash_of(name, word);
    return name;
}

class NcclCall : public CudaCall {
public:
    GPUTRACE_INLINE explicit NcclCall(LibraryHook& hook) : CudaCall(hook) {}

    // NCCL calls some of its own exports: ncclBcast is a call of ncclBroadcast.
    bool is_programs_own() const {
        if (!*this) return false;
        for (uint32_t i = 0; i < thread().wait_count; ++i) {
            if (std::strncmp(thread().waits[i].name, "nccl", 4) == 0) return false;
        }
        return true;
    }

    shim::Communicator* find(Comm comm) {
        shim::Communicator* found = shim::find_communicator(address_of(comm));
        if (found != nullptr) place.device = record_of(*found).device;
        if (found == nullptr && comm != nullptr) shim::count_loss(format::Loss::collectives);
        return found;
    }

    format::CommunicatorRecord describe(CommunicatorOrigin origin, uint64_t name, int rank, int size) {
        format::CommunicatorRecord record{};
        record.time = stamp();
        record.name = name;
        record.rank = rank;
        record.size = size;
        record.stack = stack();
        record.tid = thread().tid;
        record.device = place.device;
        record.origin = origin;
        return record;
    }

    format::CollectiveRecord describe(Operation operation) {
        format::CollectiveRecord record{};
        record.time = stamp();
        record.blocked = time_in_cuda;
        record.stack = stack();
        record.tid = thread().tid;
        record.operation = operation;
        return record;
    }

    template <class Forward>
    GPUTRACE_INLINE int complete(uint64_t object, Forward forward) {
        const int result = run(object, forward);
        count_time_in_cuda();
        finish(object, {result, has_failed(result)});
        return result;
    }

    template <class Forward>
    GPUTRACE_INLINE int create(const format::CommunicatorRecord& record, Comm* out, Forward forward) {
        shim::want_monitor();
        shim::Communicator* created = shim::begin_communicator(record, out);
        const int result = complete(0, forward);
        if (created == nullptr || has_forked()) return result;
        // The call may be what chose the thread's device.
        if (record.device == format::kUnknownDevice) record_of(*created).device = current_place().device;
        end_creation(*created, result, time());
        return result;
    }
};

GPUTRACE_INLINE int initialize(auto real, Comm* out, int size, int rank, uint64_t name, auto forward) {
    NcclCall call(real.hook);
    if (!call.is_programs_own()) return forward();
    call.place = current_place();
    return call.create(call.describe(CommunicatorOrigin::unique_id, name, rank, size), out, forward);
}

int init_rank(auto real, Comm* out, int size, const UniqueId& id, int rank, auto... config) {
    return initialize(real, out, size, rank, name_of(id),
                      [&] { return real(out, size, id, rank, config...); });
}

int init_scalable(auto real, Comm* out, int size, int rank, int count, UniqueId* ids, void* config) {
    return initialize(real, out, size, rank, ids != nullptr && count > 0 ? name_of(*ids) : 0,
                      [&] { return real(out, size, rank, count, ids, config); });
}

// It is a group of creations, all in this thread.
int init_all(auto real, Comm* out, int count, const int* devices) {
    NcclCall call(real.hook);
    if (!call.is_programs_own() || out == nullptr) return real(out, count, devices);
    shim::want_monitor();
    const uint64_t name = shim::hash_of(uint64_t(shim::file_header().image), call.stamp());
    shim::begin_group();
    for (int rank = 0; rank < std::min<int>(count, shim::kMostDevices); ++rank) {
        format::CommunicatorRecord record = call.describe(CommunicatorOrigin::unique_id, name, rank, count);
        record.device = int16_t(devices != nullptr ? devices[rank] : rank);
        shim::begin_communicator(record, out + rank);
    }
    shim::Communicator* closed = shim::close_group();
    const int result = call.complete(0, [&] { return real(out, count, devices); });
    if (!call.has_forked()) shim::end_group(closed, result, call.time());
    return result;
}

int split(auto real, Comm comm, int colour, int key, Comm* out, void* config) {
    NcclCall call(real.hook);
    const auto forward = [&] { return real(comm, colour, key, out, config); };
    if (!call.is_programs_own()) return forward();
    shim::Communicator* parent = call.find(comm);
    if (parent == nullptr) return call.complete(0, forward);
    const uint64_t position = record_operation(*parent, call.describe(Operation::split));
    format::CommunicatorRecord record =
        call.describe(CommunicatorOrigin::split, shim::hash_of(position, uint32_t(colour)), key, 0);
    record.parent = make_parent(*parent);
    const int result = colour == kNoColour ? call.complete(0, forward) : call.create(record, out, forward);
    if (has_failed(result) && !call.has_forked()) take_back_operation(*parent, result);
    return result;
}

// The ranks that it leaves out do not call it, so it has no position in the parent.
int shrink(auto real, Comm comm, int* excluded, int count, Comm* out, void* config, int flags) {
    NcclCall call(real.hook);
    const auto forward = [&] { return real(comm, excluded, count, out, config, flags); };
    if (!call.is_programs_own()) return forward();
    shim::Communicator* parent = call.find(comm);
    if (parent == nullptr || excluded == nullptr) return call.complete(0, forward);
    uint64_t name = 0;
    for (int i = 0; i < count; ++i) name += shim::hash_of(uint32_t(excluded[i]));
    format::CommunicatorRecord record = call.describe(CommunicatorOrigin::shrink, name, 0, 0);
    record.parent = make_parent(*parent);
    return call.create(record, out, forward);
}

template <CommunicatorState End>
int end(auto real, Comm comm) {
    NcclCall call(real.hook);
    if (!call.is_programs_own()) return real(comm);
    if (shim::Communicator* ending = call.find(comm))
        end_communicator(*ending, End, call.stack(), call.stamp());
    return call.complete(0, [&] { return real(comm); });
}

int finalize(auto real, Comm comm) {
    NcclCall call(real.hook);
    if (!call.is_programs_own()) return real(comm);
    call.find(comm);
    return call.complete(0, [&] { return real(comm); });
}

// Not logged: watchdogs poll it.
int get_status(auto real, Comm comm, int* status) {
    const int result = real(comm, status);
    if (result != 0 || status == nullptr || !shim::is_recording()) return result;
    if (shim::Communicator* known = shim::find_communicator(address_of(comm))) note_status(*known, *status);
    return result;
}

struct Shape {
    size_t count;
    int type;
    int reduction;
    int peer;
};

GPUTRACE_INLINE int issue(auto real, Operation operation, Shape shape, Comm comm, CUstream stream,
                          auto... arguments) {
    NcclCall call(real.hook);
    const auto forward = [&] { return real(arguments..., comm, stream); };
    if (!call.is_programs_own()) return forward();
    shim::Communicator* communicator = call.find(comm);
    if (communicator != nullptr && is_capturing(stream))
        ++record_of(*std::exchange(communicator, nullptr)).captured;
    if (communicator == nullptr) return call.complete(address_of(stream), forward);
    format::CollectiveRecord record = call.describe(operation);
    record.count = shape.count;
    record.stream = address_of(stream);
    record.peer = shape.peer;
    record.type = uint8_t(shape.type);
    record.reduction = uint8_t(std::min<unsigned>(shape.reduction, format::kCustomReduction));
    record_operation(*communicator, record);
    const int result = call.complete(address_of(stream), forward);
    if (has_failed(result) && !call.has_forked()) take_back_operation(*communicator, result);
    return result;
}

template <Operation Kind>
int reducing(auto real, const void* in, void* out, size_t count, int type, int how, Comm comm,
             CUstream stream) {
    return issue(real, Kind, {count, type, how, 0}, comm, stream, in, out, count, type, how);
}

int reduce(auto real, const void* in, void* out, size_t count, int type, int how, int root, Comm comm,
           CUstream stream) {
    return issue(real, Operation::reduce, {count, type, how, root}, comm, stream, in, out, count, type, how,
                 root);
}

template <Operation Kind>
int among_all(auto real, const void* in, void* out, size_t count, int type, Comm comm, CUstream stream) {
    return issue(real, Kind, {count, type, 0, 0}, comm, stream, in, out, count, type);
}

template <Operation Kind>
int rooted(auto real, const void* in, void* out, size_t count, int type, int root, Comm comm,
           CUstream stream) {
    return issue(real, Kind, {count, type, 0, root}, comm, stream, in, out, count, type, root);
}

template <Operation Kind>
int in_place(auto real, void* buffer, size_t count, int type, int peer, Comm comm, CUstream stream) {
    return issue(real, Kind, {count, type, 0, peer}, comm, stream, buffer, count, type, peer);
}

int start_group(auto real) {
    NcclCall call(real.hook);
    if (!call.is_programs_own()) return real();
    shim::begin_group();
    return call.complete(0, [&] { return real(); });
}

int end_group(auto real) {
    NcclCall call(real.hook);
    if (!call.is_programs_own()) return real();
    shim::Communicator* closed = shim::close_group();
    const int result = call.complete(0, [&] { return real(); });
    if (!call.has_forked()) shim::end_group(closed, result, call.time());
    return result;
}

// Ends a group without running it, so its operations take no positions.
int simulate_group(auto real, void* estimate) {
    NcclCall call(real.hook);
    if (!call.is_programs_own()) return real(estimate);
    shim::discard_group();
    return call.complete(0, [&] { return real(estimate); });
}

}  // namespace

// clang-format off
GPUTRACE_NCCL_HOOK(ncclCommInitRank, init_rank, Comm*, int, UniqueId, int)
GPUTRACE_NCCL_HOOK(ncclCommInitRankConfig, init_rank, Comm*, int, UniqueId, int, void*)
GPUTRACE_NCCL_HOOK(ncclCommInitRankScalable, init_scalable, Comm*, int, int, int, UniqueId*, void*)
GPUTRACE_NCCL_HOOK(ncclCommInitAll, init_all, Comm*, int, const int*)
GPUTRACE_NCCL_HOOK(ncclCommSplit, split, Comm, int, int, Comm*, void*)
GPUTRACE_NCCL_HOOK(ncclCommShrink, shrink, Comm, int*, int, Comm*, void*, int)
GPUTRACE_NCCL_HOOK(ncclCommFinalize, finalize, Comm)
GPUTRACE_NCCL_HOOK(ncclCommDestroy, end<CommunicatorState::destroyed>, Comm)
GPUTRACE_NCCL_HOOK(ncclCommAbort, end<CommunicatorState::aborted>, Comm)
GPUTRACE_NCCL_HOOK(ncclCommGetAsyncError, get_status, Comm, int*)

GPUTRACE_NCCL_HOOK(ncclAllReduce, reducing<Operation::all_reduce>, const void*, void*, size_t, int, int, Comm, CUstream)
GPUTRACE_NCCL_HOOK(ncclReduceScatter, reducing<Operation::reduce_scatter>, const void*, void*, size_t, int, int, Comm, CUstream)
GPUTRACE_NCCL_HOOK(ncclReduce, reduce, const void*, void*, size_t, int, int, int, Comm, CUstream)
GPUTRACE_NCCL_HOOK(ncclAllGather, among_all<Operation::all_gather>, const void*, void*, size_t, int, Comm, CUstream)
GPUTRACE_NCCL_HOOK(ncclAlltoAll, among_all<Operation::all_to_all>, const void*, void*, size_t, int, Comm, CUstream)
GPUTRACE_NCCL_HOOK(ncclBroadcast, rooted<Operation::broadcast>, const void*, void*, size_t, int, int, Comm, CUstream)
GPUTRACE_NCCL_HOOK(ncclGather, rooted<Operation::gather>, const void*, void*, size_t, int, int, Comm, CUstream)
GPUTRACE_NCCL_HOOK(ncclScatter, rooted<Operation::scatter>, const void*, void*, size_t, int, int, Comm, CUstream)
GPUTRACE_NCCL_HOOK(ncclBcast, in_place<Operation::broadcast>, void*, size_t, int, int, Comm, CUstream)
GPUTRACE_NCCL_HOOK(ncclSend, in_place<Operation::send>, void*, size_t, int, int, Comm, CUstream)
GPUTRACE_NCCL_HOOK(ncclRecv, in_place<Operation::receive>, void*, size_t, int, int, Comm, CUstream)

GPUTRACE_NCCL_HOOK(ncclGroupStart, start_group)
GPUTRACE_NCCL_HOOK(ncclGroupEnd, end_group)
GPUTRACE_NCCL_HOOK(ncclGroupSimulateEnd, simulate_group, void*)
// clang-format on

}  // namespace gputrace::interposers
