#include "tests/simulated/driver/capture.h"

#include <algorithm>
#include <utility>

#include "tests/simulated/driver/graph.h"
#include "tests/simulated/driver/stream.h"

#if CUDA_VERSION < 12030
struct CUgraphEdgeData;
#endif

using namespace simulated;

namespace {

template <class Predicate>
CUresult invalidate_if(CUresult error, Predicate is_broken) {
    CUresult result = CUDA_SUCCESS;
    for (Capture* capture : driver.captures) {
        if (!is_broken(capture)) continue;
        capture->invalidated = true;
        result = error;
    }
    return result;
}

bool has_blocking_stream_in(const Capture* capture, CUcontext context) {
    return std::ranges::any_of(capture->streams, [context](CUstream stream) {
        return stream->context == context && !(stream->flags & CU_STREAM_NON_BLOCKING);
    });
}

// Returns its graph, or null if it was invalidated.
CUgraph finish(Capture* capture) {
    for (CUstream stream : capture->streams) stream->capture = nullptr;
    std::erase(driver.captures, capture);
    CUgraph graph = capture->graph;
    if (capture->invalidated) destroy_graph(std::exchange(graph, nullptr));
    delete capture;
    return graph;
}

CUresult begin(const Call& call, CUstream stream, CUstreamCaptureMode mode) {
    TRY(resolve(call, stream));
    if (stream == &stream->context->legacy_stream) return CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
    if (stream->capture) return CUDA_ERROR_ILLEGAL_STATE;
    stream->capture = new Capture{++driver.last_id, mode, stream, &this_thread, create_graph(), {stream}};
    driver.captures.push_back(stream->capture);
    return CUDA_SUCCESS;
}

CUresult end(const Call& call, CUstream stream, CUgraph* result) {
    TRY(resolve(call, stream));
    Capture* capture = stream->capture;
    if (!capture) return CUDA_ERROR_ILLEGAL_STATE;
    if (capture->origin != stream) return CUDA_ERROR_STREAM_CAPTURE_UNMATCHED;
    if (capture->mode != CU_STREAM_CAPTURE_MODE_RELAXED && capture->thread != &this_thread)
        return CUDA_ERROR_STREAM_CAPTURE_WRONG_THREAD;
    CUgraph graph = finish(capture);
    answer(result, graph);
    return graph ? CUDA_SUCCESS : CUDA_ERROR_STREAM_CAPTURE_INVALIDATED;
}

// Asking about the legacy stream while a blocking one captures is an error, but invalidates nothing.
CUresult describe(const Call& call, CUstream stream, CUstreamCaptureStatus* status, cuuint64_t* id = nullptr,
                  CUgraph* graph = nullptr, const CUgraphNode** dependencies = nullptr,
                  size_t* count = nullptr) {
    TRY(resolve(call, stream));
    for (const Capture* capture : driver.captures)
        if (stream == &stream->context->legacy_stream && has_blocking_stream_in(capture, stream->context))
            return CUDA_ERROR_STREAM_CAPTURE_IMPLICIT;
    const Capture* capture = stream->capture;
    if (!capture) return answer(status, CU_STREAM_CAPTURE_STATUS_NONE);
    answer(id, capture->id);
    answer(graph, capture->graph);
    answer(dependencies, nullptr);
    answer(count, 0);
    return answer(status, capture->invalidated ? CU_STREAM_CAPTURE_STATUS_INVALIDATED
                                               : CU_STREAM_CAPTURE_STATUS_ACTIVE);
}

}  // namespace

CUresult simulated::forbid_unsafe_call() {
    return invalidate_if(CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, [](const Capture* capture) {
        CUstreamCaptureMode mode = this_thread.capture_mode;
        if (mode == CU_STREAM_CAPTURE_MODE_RELAXED || capture->mode == CU_STREAM_CAPTURE_MODE_RELAXED)
            return false;
        return capture->thread == &this_thread ||
               (mode == CU_STREAM_CAPTURE_MODE_GLOBAL && capture->mode == CU_STREAM_CAPTURE_MODE_GLOBAL);
    });
}

CUresult simulated::forbid_on(CUstream stream) {
    return invalidate_if(CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED,
                         [stream](const Capture* capture) { return capture == stream->capture; });
}

CUresult simulated::forbid_while_capturing_in(CUcontext context) {
    return invalidate_if(CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED,
                         [context](const Capture* capture) { return capture->origin->context == context; });
}

CUresult simulated::forbid_legacy_stream(CUcontext context) {
    return invalidate_if(CUDA_ERROR_STREAM_CAPTURE_IMPLICIT, [context](const Capture* capture) {
        return has_blocking_stream_in(capture, context);
    });
}

CUresult simulated::join_capture(CUstream stream, Capture* capture) {
    if (stream->capture == capture) return CUDA_SUCCESS;
    if (stream->capture || stream == &stream->context->legacy_stream) {
        capture->invalidated = true;
        return stream->capture ? CUDA_ERROR_STREAM_CAPTURE_MERGE : CUDA_ERROR_STREAM_CAPTURE_IMPLICIT;
    }
    stream->capture = capture;
    capture->streams.push_back(stream);
    return CUDA_SUCCESS;
}

void simulated::leave_capture(CUstream stream) {
    Capture* capture = stream->capture;
    if (!capture) return;
    std::erase(capture->streams, stream);
    if (capture->origin != stream) return;
    capture->invalidated = true;
    finish(capture);
}

API(cuThreadExchangeStreamCaptureMode, , 10010, (CUstreamCaptureMode * mode)) {
    ENTER(init);
    if (!mode) return CUDA_ERROR_INVALID_VALUE;
    std::swap(*mode, this_thread.capture_mode);
    return CUDA_SUCCESS;
}

API_WITH_TWIN(cuStreamBeginCapture, , _ptsz, 10000, (CUstream stream),
              begin(call, stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
API_WITH_TWIN(cuStreamBeginCapture, _v2, _ptsz, 10010, (CUstream stream, CUstreamCaptureMode mode),
              begin(call, stream, mode));
API_WITH_TWIN(cuStreamEndCapture, , _ptsz, 10000, (CUstream stream, CUgraph* graph),
              end(call, stream, graph));
API_WITH_TWIN(cuStreamIsCapturing, , _ptsz, 10000, (CUstream stream, CUstreamCaptureStatus* status),
              describe(call, stream, status));
API_WITH_TWIN(cuStreamGetCaptureInfo, , _ptsz, 10010,
              (CUstream stream, CUstreamCaptureStatus* status, cuuint64_t* id),
              describe(call, stream, status, id));
API_WITH_TWIN(cuStreamGetCaptureInfo, _v2, _ptsz, 11030,
              (CUstream stream, CUstreamCaptureStatus* status, cuuint64_t* id, CUgraph* graph,
               const CUgraphNode** dependencies, size_t* count),
              describe(call, stream, status, id, graph, dependencies, count));
API_WITH_TWIN(cuStreamGetCaptureInfo, _v3, _ptsz, 12030,
              (CUstream stream, CUstreamCaptureStatus* status, cuuint64_t* id, CUgraph* graph,
               const CUgraphNode** dependencies, const CUgraphEdgeData** edges, size_t* count),
              (answer(edges, nullptr), describe(call, stream, status, id, graph, dependencies, count)));
