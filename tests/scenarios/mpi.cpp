// Ranks of the stand-in for MPI, which is ./libmpi.so.
#include <dlfcn.h>

#include <cstdint>
#include <vector>

#include "tests/scenarios/scenario.h"

template <class Function>
static Function* mpi(const char* name) {
    return reinterpret_cast<Function*>(dlsym(dlopen("./libmpi.so", RTLD_NOW), name));
}

static void train(uint64_t rounds_per_call) {
    auto* const reduce = mpi<int(uint64_t)>("MPI_Allreduce");
    for (uint64_t step = 0; step < UINT64_MAX; ++step) reduce(rounds_per_call);
}

SCENARIO(receives_first) { EXPECT(mpi<int()>("MPI_Recv")() == 0); }

SCENARIO(only_communicates) { train(1000); }

// Nothing counts the steps.
SCENARIO(broadcasts_large_messages) {
    std::vector<char> buffer(32 << 20, 1);
    auto* const broadcast = mpi<int(char*, size_t)>("MPI_Bcast");
    for (;;) broadcast(buffer.data(), buffer.size());
}
