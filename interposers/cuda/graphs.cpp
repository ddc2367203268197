// Executable graphs, which take device memory that no call shows. Their templates take none, and some of
// those belong to other graphs, so they are not counted.
#include <cudaTypedefs.h>

#include "interposers/cuda/cuda_call.h"

namespace gputrace::interposers {
namespace {

CUresult instantiate(auto real, CUgraphExec* out, auto... rest) {
    return acquire_into(real, Resource::graph, kGraph, 1, out, rest...);
}

// The headers have no name for the first, and none for the second before CUDA 12.
using InstantiateWithLog = CUresult (*)(CUgraphExec*, CUgraph, CUgraphNode*, char*, size_t);
using InstantiateWithParameters = CUresult (*)(CUgraphExec*, CUgraph, void*);

}  // namespace

// clang-format off
GPUTRACE_DRIVER_HOOK(cuGraphInstantiate, cuGraphInstantiate, InstantiateWithLog, instantiate)
GPUTRACE_DRIVER_HOOK(cuGraphInstantiate, cuGraphInstantiate_v2, InstantiateWithLog, instantiate)
GPUTRACE_DRIVER_HOOK(cuGraphInstantiateWithFlags, cuGraphInstantiateWithFlags, PFN_cuGraphInstantiateWithFlags_v11040, instantiate)
GPUTRACE_DRIVER_STREAM_HOOK(cuGraphInstantiateWithParams, cuGraphInstantiateWithParams, _ptsz, InstantiateWithParameters, instantiate)
GPUTRACE_DRIVER_HOOK(cuGraphExecDestroy, cuGraphExecDestroy, PFN_cuGraphExecDestroy_v10000, release<kGraph>)
// clang-format on

}  // namespace gputrace::interposers
