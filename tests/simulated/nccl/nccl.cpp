// Stands in for NCCL: operations wait for each other as the real ones do, and move no data.
#include "tests/simulated/nccl/nccl.h"

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <map>
#include <random>
#include <utility>
#include <vector>

#include "tests/simulated/futex.h"
#include "tests/simulated/nccl/meeting.h"
#include "tests/simulated/nccl/streams.h"

using namespace simulated;

// Never freed: a stream's thread may still be waiting in it.
struct ncclComm {
    Meeting meeting;
    int rank = 0;
    int device = 0;
    uint32_t position = 0;
    std::map<int, uint32_t> sends, receives;
};

namespace {

enum class Kind : uint32_t { all_reduce = 1, all_gather, broadcast, split, send, receive };

struct Operation {
    ncclComm_t comm;
    cudaStream_t stream;
    Kind kind;
    uint32_t what;
    int peer;
    uint32_t position = 0;
};

struct Group {
    int depth = 0;
    std::vector<ncclComm_t> joining;
    std::vector<Operation> operations;
};
thread_local Group group;

// Sends and receives of one launch make progress together.
void run(const std::vector<Operation>& operations) {
    for (const Operation& op : operations) {
        if (op.kind == Kind::send) count_up(op.comm->meeting.sent(op.comm->rank, op.peer));
        if (op.kind == Kind::receive) count_up(op.comm->meeting.received(op.peer, op.comm->rank));
    }
    for (const Operation& op : operations) {
        Meeting& meeting = op.comm->meeting;
        if (op.kind == Kind::send) await_count(meeting.received(op.comm->rank, op.peer), op.position);
        if (op.kind == Kind::receive) await_count(meeting.sent(op.peer, op.comm->rank), op.position);
        if (op.kind < Kind::send) meeting.meet(op.position, op.what);
    }
}

ncclResult_t finish_unless_grouped() {
    if (group.depth != 0) return ncclSuccess;
    for (ncclComm_t comm : group.joining) comm->meeting.join();
    for (ncclComm_t comm : std::exchange(group.joining, {})) comm->meeting.await_all();
    std::map<std::pair<int, cudaStream_t>, std::vector<Operation>> launches;
    for (const Operation& op : std::exchange(group.operations, {}))
        launches[{op.comm->device, op.stream}].push_back(op);
    for (auto& [place, operations] : launches) {
        std::ranges::stable_sort(operations, {}, [](const Operation& op) { return op.comm->meeting.path; });
        launch(place.first, place.second, [launched = operations] { run(launched); });
    }
    return ncclSuccess;
}

ncclResult_t issue(Kind kind, size_t count, ncclDataType_t type, int how, int peer, ncclComm_t comm,
                   cudaStream_t stream) {
    if (!comm || peer < 0 || peer >= comm->meeting.size) return ncclInvalidArgument;
    cudaStreamCaptureStatus capture = cudaStreamCaptureStatusNone;
    if (stream && cudaStreamIsCapturing(stream, &capture) == cudaSuccess && capture) return ncclSuccess;
    uint32_t what = 0;
    for (const size_t part : {size_t(kind), count, size_t(type), size_t(how), size_t(peer)})
        what = what * 1000003 + uint32_t(part);
    uint32_t& position = kind == Kind::send      ? comm->sends[peer]
                         : kind == Kind::receive ? comm->receives[peer]
                                                 : comm->position;
    group.operations.push_back({comm, stream, kind, what, peer, ++position});
    return finish_unless_grouped();
}

ncclResult_t create(ncclComm_t* out, const std::string& path, int size, int rank, int device,
                    bool blocks = true) {
    if (!out || rank < 0 || rank >= size) return ncclInvalidArgument;
    ncclComm_t comm = *out = new ncclComm{{}, rank, device, 0, {}, {}};
    if (!comm->meeting.open(path, size)) return ncclSystemError;
    if (!blocks) return comm->meeting.join(), ncclInProgress;
    group.joining.push_back(comm);
    return finish_unless_grouped();
}

ncclResult_t initialize(ncclComm_t* out, int size, const ncclUniqueId& id, int rank, bool blocks) {
    int device = 0;
    cudaGetDevice(&device);
    cudaSetDevice(device);
    const char* folder = getenv("TMPDIR");
    return create(out, std::string(folder ? folder : "/tmp") + "/simulated-nccl-" + id.internal, size, rank,
                  device, blocks);
}

}  // namespace

ncclResult_t ncclGetUniqueId(ncclUniqueId* id) {
    std::random_device random;
    *id = {};
    snprintf(id->internal, sizeof id->internal, "%08x%08x", random(), random());
    return ncclSuccess;
}

ncclResult_t ncclCommInitRank(ncclComm_t* comm, int size, ncclUniqueId id, int rank) {
    return initialize(comm, size, id, rank, true);
}

ncclResult_t ncclCommInitRankConfig(ncclComm_t* comm, int size, ncclUniqueId id, int rank,
                                    ncclConfig_t* config) {
    return initialize(comm, size, id, rank, !config || config->blocking != 0);
}

ncclResult_t ncclCommInitAll(ncclComm_t* comms, int count, const int* devices) {
    ncclUniqueId id;
    ncclGetUniqueId(&id);
    ncclGroupStart();
    for (int rank = 0; rank < count; ++rank) {
        cudaSetDevice(devices ? devices[rank] : rank);
        initialize(comms + rank, count, id, rank, true);
    }
    return ncclGroupEnd();
}

// Earlier operations on `comm` must have completed, as the real one asks.
ncclResult_t ncclCommSplit(ncclComm_t comm, int colour, int key, ncclComm_t* part, ncclConfig_t*) {
    Meeting& meeting = comm->meeting;
    meeting.colour(comm->rank) = colour;
    meeting.key(comm->rank) = key;
    meeting.meet(++comm->position, uint32_t(Kind::split));
    int size = 0;
    int rank = 0;
    for (int other = 0; other < meeting.size; ++other) {
        if (int(meeting.colour(other)) != colour) continue;
        ++size;
        rank += std::pair(int(meeting.key(other)), other) < std::pair(key, comm->rank);
    }
    meeting.meet(++comm->position, uint32_t(Kind::split));
    if (colour < 0) return *part = nullptr, ncclSuccess;
    return create(part, meeting.path + "-" + std::to_string(comm->position) + "-" + std::to_string(colour),
                  size, rank, comm->device);
}

// Only the ranks that stay call it.
ncclResult_t ncclCommShrink(ncclComm_t comm, int* excluded, int count, ncclComm_t* rest, ncclConfig_t*, int) {
    int rank = comm->rank;
    for (int i = 0; i < count; ++i) rank -= excluded[i] < comm->rank;
    return create(rest, comm->meeting.path + "-shrunk", comm->meeting.size - count, rank, comm->device);
}

ncclResult_t ncclCommGetAsyncError(ncclComm_t comm, ncclResult_t* status) {
    *status = comm->meeting.has_all() ? ncclSuccess : ncclInProgress;
    return ncclSuccess;
}

ncclResult_t ncclCommDestroy(ncclComm_t comm) {
    if (comm && comm->position == 0 && comm->sends.empty() && comm->receives.empty()) comm->meeting.leave();
    return ncclSuccess;
}

ncclResult_t ncclCommAbort(ncclComm_t) { return ncclSuccess; }

ncclResult_t ncclAllReduce(const void*, void*, size_t count, ncclDataType_t type, ncclRedOp_t how,
                           ncclComm_t comm, cudaStream_t stream) {
    return issue(Kind::all_reduce, count, type, how, 0, comm, stream);
}

ncclResult_t ncclAllGather(const void*, void*, size_t count, ncclDataType_t type, ncclComm_t comm,
                           cudaStream_t stream) {
    return issue(Kind::all_gather, count, type, 0, 0, comm, stream);
}

ncclResult_t ncclBroadcast(const void*, void*, size_t count, ncclDataType_t type, int root, ncclComm_t comm,
                           cudaStream_t stream) {
    return issue(Kind::broadcast, count, type, 0, root, comm, stream);
}

ncclResult_t ncclSend(const void*, size_t count, ncclDataType_t type, int peer, ncclComm_t comm,
                      cudaStream_t stream) {
    return issue(Kind::send, count, type, 0, peer, comm, stream);
}

ncclResult_t ncclRecv(void*, size_t count, ncclDataType_t type, int peer, ncclComm_t comm,
                      cudaStream_t stream) {
    return issue(Kind::receive, count, type, 0, peer, comm, stream);
}

ncclResult_t ncclGroupStart() {
    ++group.depth;
    return ncclSuccess;
}

ncclResult_t ncclGroupEnd() {
    if (group.depth == 0) return ncclInvalidUsage;
    --group.depth;
    return finish_unless_grouped();
}
