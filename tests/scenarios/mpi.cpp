// Ranks of the stand-in for MPI, which is ./libmpi.so.
#include <dlfcn.h>

#include <cstdint>
#include <vector>

#include "tests/scenarios/scenario.h"

template <class Function>
static Function* mpi(const char* name) {
    return reinterpret_cast<Function*>(dlsym(dlopen("./libmpi.so", RTLD_NOW), name));
}

SCENARIO(only_communicates) {
    auto* const reduce = mpi<int(uint64_t)>("MPI_Allreduce");
    for (uint64_t step = 0; step < UINT64_MAX; ++step) reduce(1000);
}

SCENARIO(receives_first) { EXPECT(mpi<int()>("MPI_Recv")() == 0); }

// Nothing counts the steps.
SCENARIO(broadcasts_large_messages) {
    std::vector<char> buffer(32 << 20, 1);
    auto* const broadcast = mpi<int(char*, size_t)>("MPI_Bcast");
    for (;;) broadcast(buffer.data(), buffer.size());
}
