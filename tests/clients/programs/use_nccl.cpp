// Calls the hooked functions of NVIDIA's NCCL, directly or through dlsym, and prints the results. Without a
// device they all fail or do nothing, but with the arguments that the real header prescribes.
// ncclCommShrink is left out: it crashes without a communicator.
#include <dlfcn.h>
#include <nccl.h>

#include <cstdio>

static bool looks_up;

#define CALL(name, ...)   \
    printf(#name " %d\n", \
           (looks_up ? reinterpret_cast<decltype(&name)>(dlsym(library, #name)) : name)(__VA_ARGS__))

int main(int count, char**) {
    looks_up = count > 1;
    void* library = dlopen("libnccl.so.2", RTLD_NOW);
    ncclUniqueId id{{"the same in every run"}};
    ncclComm_t comm = nullptr;
    ncclComm_t none = nullptr;
    ncclResult_t status = ncclSuccess;
    ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
    ncclSimInfo_t estimate = NCCL_SIM_INFO_INITIALIZER;
    CALL(ncclCommInitRank, &comm, 8, id, 5);
    CALL(ncclCommInitRankConfig, &comm, 8, id, 5, &config);
    CALL(ncclCommInitRankScalable, &comm, 8, 5, 1, &id, &config);
    CALL(ncclCommInitAll, &comm, 1, nullptr);
    CALL(ncclCommSplit, none, 0, 0, &comm, nullptr);
    CALL(ncclAllReduce, nullptr, nullptr, 1, ncclFloat, ncclSum, none, nullptr);
    CALL(ncclReduceScatter, nullptr, nullptr, 1, ncclFloat, ncclSum, none, nullptr);
    CALL(ncclReduce, nullptr, nullptr, 1, ncclFloat, ncclSum, 0, none, nullptr);
    CALL(ncclAllGather, nullptr, nullptr, 1, ncclFloat, none, nullptr);
    CALL(ncclBcast, nullptr, 1, ncclFloat, 0, none, nullptr);
    CALL(ncclSend, nullptr, 1, ncclFloat, 0, none, nullptr);
    CALL(ncclRecv, nullptr, 1, ncclFloat, 0, none, nullptr);
    CALL(ncclGroupStart);
    CALL(ncclGroupEnd);
    CALL(ncclGroupStart);
    CALL(ncclGroupSimulateEnd, &estimate);
    CALL(ncclCommGetAsyncError, none, &status);
    CALL(ncclCommFinalize, none);
    CALL(ncclCommDestroy, none);
    CALL(ncclCommAbort, none);
}
