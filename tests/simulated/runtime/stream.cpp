// The runtime's streams, events, host callbacks and graphs, whose handles are the driver's.
#include "tests/simulated/runtime/driver_access.h"

using namespace simulated;

namespace {

CUstreamCaptureStatus* for_driver(cudaStreamCaptureStatus* status) {
    return reinterpret_cast<CUstreamCaptureStatus*>(status);
}

}  // namespace

API(cudaStreamCreate, (cudaStream_t * stream), DRIVER(cuStreamCreate, 2000)(stream, 0));
API(cudaStreamCreateWithFlags, (cudaStream_t * stream, unsigned flags),
    DRIVER(cuStreamCreate, 2000)(stream, flags));
API(cudaStreamCreateWithPriority, (cudaStream_t * stream, unsigned flags, int priority),
    DRIVER(cuStreamCreateWithPriority, 5050)(stream, flags, priority));
API(cudaStreamDestroy, (cudaStream_t stream), DRIVER(cuStreamDestroy, 4000)(stream));
API_WITH_TWIN(cudaStreamGetPriority, _ptsz, (cudaStream_t stream, int* priority),
              ON_STREAM(cuStreamGetPriority, 5050)(stream, priority));
API_WITH_TWIN(cudaStreamQuery, _ptsz, (cudaStream_t stream), ON_STREAM(cuStreamQuery, 2000)(stream));
API_WITH_TWIN(cudaStreamSynchronize, _ptsz, (cudaStream_t stream),
              ON_STREAM(cuStreamSynchronize, 2000)(stream));
API_WITH_TWIN(cudaStreamWaitEvent, _ptsz, (cudaStream_t stream, cudaEvent_t event, unsigned flags),
              ON_STREAM(cuStreamWaitEvent, 3020)(stream, event, flags));
API_WITH_TWIN(cudaStreamAddCallback, _ptsz,
              (cudaStream_t stream, cudaStreamCallback_t callback, void* argument, unsigned flags),
              ON_STREAM(cuStreamAddCallback, 5000)(stream, reinterpret_cast<CUstreamCallback>(callback),
                                                   argument, flags));
API_WITH_TWIN(cudaLaunchHostFunc, _ptsz, (cudaStream_t stream, cudaHostFn_t function, void* argument),
              ON_STREAM(cuLaunchHostFunc, 10000)(stream, function, argument));

API(cudaEventCreate, (cudaEvent_t * event), DRIVER(cuEventCreate, 2000)(event, 0));
API(cudaEventCreateWithFlags, (cudaEvent_t * event, unsigned flags),
    DRIVER(cuEventCreate, 2000)(event, flags));
API(cudaEventDestroy, (cudaEvent_t event), DRIVER(cuEventDestroy, 4000)(event));
API(cudaEventQuery, (cudaEvent_t event), DRIVER(cuEventQuery, 2000)(event));
API(cudaEventSynchronize, (cudaEvent_t event), DRIVER(cuEventSynchronize, 2000)(event));
API(cudaEventElapsedTime, (float* milliseconds, cudaEvent_t start, cudaEvent_t end),
    DRIVER(cuEventElapsedTime, 2000)(milliseconds, start, end));
API_WITH_TWIN(cudaEventRecord, _ptsz, (cudaEvent_t event, cudaStream_t stream),
              ON_STREAM(cuEventRecord, 2000)(event, stream));
API_WITH_TWIN(cudaEventRecordWithFlags, _ptsz, (cudaEvent_t event, cudaStream_t stream, unsigned flags),
              ON_STREAM(cuEventRecordWithFlags, 11010)(event, stream, flags));

API_AFTER_INIT(cudaThreadExchangeStreamCaptureMode, (cudaStreamCaptureMode * mode),
               DRIVER(cuThreadExchangeStreamCaptureMode,
                      10010)(reinterpret_cast<CUstreamCaptureMode*>(mode)));
API_WITH_TWIN(cudaStreamBeginCapture, _ptsz, (cudaStream_t stream, cudaStreamCaptureMode mode),
              ON_STREAM(cuStreamBeginCapture, 10010)(stream, CUstreamCaptureMode(mode)));
API_WITH_TWIN(cudaStreamEndCapture, _ptsz, (cudaStream_t stream, cudaGraph_t* graph),
              ON_STREAM(cuStreamEndCapture, 10000)(stream, graph));
API_WITH_TWIN(cudaStreamIsCapturing, _ptsz, (cudaStream_t stream, cudaStreamCaptureStatus* status),
              ON_STREAM(cuStreamIsCapturing, 10000)(stream, for_driver(status)));
API(cudaStreamGetCaptureInfo_v2,
    (cudaStream_t stream, cudaStreamCaptureStatus* status, unsigned long long* id, cudaGraph_t* graph,
     const cudaGraphNode_t** dependencies, size_t* count),
    DRIVER(cuStreamGetCaptureInfo, 11030)(stream, for_driver(status), reinterpret_cast<cuuint64_t*>(id),
                                          graph, dependencies, count));
#if CUDART_VERSION >= 13000
API(cudaStreamGetCaptureInfo,
    (cudaStream_t stream, cudaStreamCaptureStatus* status, unsigned long long* id, cudaGraph_t* graph,
     const cudaGraphNode_t** dependencies, const cudaGraphEdgeData** edges, size_t* count),
    DRIVER(cuStreamGetCaptureInfo, 12030)(stream, for_driver(status), reinterpret_cast<cuuint64_t*>(id),
                                          graph, dependencies,
                                          reinterpret_cast<const CUgraphEdgeData**>(edges), count));
#endif

API(cudaGraphInstantiate, (cudaGraphExec_t * executable, cudaGraph_t graph, unsigned long long flags),
    DRIVER(cuGraphInstantiateWithFlags, 11040)(executable, graph, flags));
API(cudaGraphInstantiateWithFlags,
    (cudaGraphExec_t * executable, cudaGraph_t graph, unsigned long long flags),
    DRIVER(cuGraphInstantiateWithFlags, 11040)(executable, graph, flags));
API_WITH_TWIN(cudaGraphLaunch, _ptsz, (cudaGraphExec_t executable, cudaStream_t stream),
              ON_STREAM(cuGraphLaunch, 10000)(executable, stream));
API(cudaGraphGetNodes, (cudaGraph_t graph, cudaGraphNode_t* nodes, size_t* count),
    DRIVER(cuGraphGetNodes, 10000)(graph, nodes, count));
API(cudaGraphExecDestroy, (cudaGraphExec_t executable), DRIVER(cuGraphExecDestroy, 10000)(executable));
API(cudaGraphDestroy, (cudaGraph_t graph), DRIVER(cuGraphDestroy, 10000)(graph));

// PyTorch needs these to link.
API(cudaIpcGetEventHandle, (cudaIpcEventHandle_t*, cudaEvent_t), CUDA_ERROR_NOT_SUPPORTED);
API(cudaIpcOpenEventHandle, (cudaEvent_t*, cudaIpcEventHandle_t), CUDA_ERROR_NOT_SUPPORTED);
API(cudaGraphDebugDotPrint, (cudaGraph_t, const char*, unsigned), CUDA_ERROR_NOT_SUPPORTED);
#if CUDART_VERSION >= 13000
API(cudaGraphNodeGetDependencies, (cudaGraphNode_t, cudaGraphNode_t*, cudaGraphEdgeData*, size_t*),
    CUDA_ERROR_NOT_SUPPORTED);
#else
API(cudaGraphNodeGetDependencies, (cudaGraphNode_t, cudaGraphNode_t*, size_t*), CUDA_ERROR_NOT_SUPPORTED);
#endif
