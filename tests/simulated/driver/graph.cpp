#include "tests/simulated/driver/graph.h"

#include <algorithm>

#include "tests/simulated/driver/capture.h"
#include "tests/simulated/driver/stream.h"

using namespace simulated;

namespace {

auto& graphs = *new std::unordered_set<CUgraph>;
auto& executables = *new std::unordered_set<CUgraphExec>;

CUresult instantiate(CUgraphExec* executable, CUgraph graph, unsigned long long flags) {
    if (!executable || !graphs.contains(graph)) return CUDA_ERROR_INVALID_VALUE;
    *executable =
        new CUgraphExec_st{graph->nodes, (flags & CUDA_GRAPH_INSTANTIATE_FLAG_AUTO_FREE_ON_LAUNCH) != 0};
    executables.insert(*executable);
    return CUDA_SUCCESS;
}

CUresult launch(const Call& call, CUgraphExec executable, CUstream stream) {
    if (!executables.contains(executable)) return CUDA_ERROR_INVALID_VALUE;
    TRY(resolve_for_work(call, stream));
    TRY(forbid_on(stream));
    for (const Work& node : executable->nodes) {
        if (node.kind == Work::Kind::allocate && executable->frees_on_launch)
            perform(stream, {.kind = Work::Kind::free, .target = node.target});
        TRY(perform(stream, node));
    }
    return CUDA_SUCCESS;
}

}  // namespace

CUgraph simulated::create_graph() { return *graphs.insert(new CUgraph_st).first; }

CUresult simulated::destroy_graph(CUgraph graph) {
    if (!graphs.erase(graph)) return CUDA_ERROR_INVALID_VALUE;
    delete graph;
    return CUDA_SUCCESS;
}

API_NEEDING(init, cuGraphCreate, , 10000, (CUgraph * graph, unsigned),
            graph ? answer(graph, create_graph()) : CUDA_ERROR_INVALID_VALUE);
API_NEEDING(init, cuGraphDestroy, , 10000, (CUgraph graph), destroy_graph(graph));

API(cuGraphGetNodes, , 10000, (CUgraph graph, CUgraphNode* nodes, size_t* count)) {
    ENTER(init);
    if (!count || !graphs.contains(graph)) return CUDA_ERROR_INVALID_VALUE;
    *count = nodes ? std::min(*count, graph->nodes.size()) : graph->nodes.size();
    for (size_t i = 0; nodes && i < *count; i++) nodes[i] = reinterpret_cast<CUgraphNode>(&graph->nodes[i]);
    return CUDA_SUCCESS;
}

API_NEEDING(context, cuGraphInstantiate, , 10000,
            (CUgraphExec * executable, CUgraph graph, CUgraphNode*, char*, size_t),
            instantiate(executable, graph, 0));
API_NEEDING(context, cuGraphInstantiate, _v2, 11000,
            (CUgraphExec * executable, CUgraph graph, CUgraphNode*, char*, size_t),
            instantiate(executable, graph, 0));
API_NEEDING(context, cuGraphInstantiateWithFlags, , 11040,
            (CUgraphExec * executable, CUgraph graph, unsigned long long flags),
            instantiate(executable, graph, flags));

// As documented, this frees none of the memory that its launches allocated.
API(cuGraphExecDestroy, , 10000, (CUgraphExec executable)) {
    ENTER(init);
    if (!executables.erase(executable)) return CUDA_ERROR_INVALID_VALUE;
    delete executable;
    return CUDA_SUCCESS;
}

API_WITH_TWIN(cuGraphLaunch, , _ptsz, 10000, (CUgraphExec executable, CUstream stream),
              launch(call, executable, stream));
