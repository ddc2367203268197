// Events, which also carry a capture from one stream to another.
#include <algorithm>
#include <chrono>

#include "tests/simulated/driver/blocks.h"
#include "tests/simulated/driver/capture.h"
#include "tests/simulated/driver/stream.h"

using namespace simulated;

namespace {

CUresult check(CUevent event) {
    return driver.events.contains(event) ? event->context->sticky_error : CUDA_ERROR_INVALID_HANDLE;
}

// The capture that it was last recorded in, if that is still going on.
Capture* capture_of(CUevent event) {
    auto found = std::ranges::find(driver.captures, event->capture_id, &Capture::id);
    return found == driver.captures.end() ? nullptr : *found;
}

CUresult check_for_waiting(CUevent event) {
    TRY(check(event));
    if (Capture* capture = capture_of(event)) {
        capture->invalidated = true;
        return CUDA_ERROR_CAPTURED_EVENT;
    }
    return forbid_unsafe_call();
}

CUresult destroy(CUevent event) {
    if (!driver.events.erase(event)) return CUDA_ERROR_INVALID_HANDLE;
    delete event;
    return CUDA_SUCCESS;
}

CUresult record(const Call& call, CUevent event, CUstream stream) {
    TRY(check(event));
    TRY(resolve_for_work(call, stream));
    if (stream->context != event->context) return CUDA_ERROR_INVALID_HANDLE;
    event->capture_id = stream->capture ? stream->capture->id : 0;
    event->backlog = stream->backlog;
    event->recorded_ns =
        std::chrono::nanoseconds(std::chrono::steady_clock::now().time_since_epoch()).count();
    return CUDA_SUCCESS;
}

CUresult wait_for(const Call& call, CUstream stream, CUevent event) {
    TRY(check(event));
    TRY(resolve_for_work(call, stream));
    if (Capture* capture = capture_of(event)) return join_capture(stream, capture);
    stream->backlog.add(event->backlog);
    return CUDA_SUCCESS;
}

CUresult elapsed(float* milliseconds, CUevent start, CUevent end) {
    for (CUevent event : {start, end}) {
        TRY(check(event));
        if (!event->recorded_ns || (event->flags & CU_EVENT_DISABLE_TIMING)) return CUDA_ERROR_INVALID_HANDLE;
        if (!event->backlog.is_done()) return CUDA_ERROR_NOT_READY;
    }
    return answer(milliseconds, double(end->recorded_ns - start->recorded_ns) / 1e6);
}

}  // namespace

API(cuEventCreate, , 2000, (CUevent * event, unsigned flags)) {
    ENTER(context);
    if (!event) return CUDA_ERROR_INVALID_VALUE;
    driver.events.insert(*event = new CUevent_st{call.context, flags});
    return CUDA_SUCCESS;
}

API_NEEDING(init, cuEventDestroy, , 2000, (CUevent event), destroy(event));
API_NEEDING(init, cuEventDestroy, _v2, 4000, (CUevent event), destroy(event));

API(cuEventQuery, , 2000, (CUevent event)) {
    ENTER(init);
    TRY(check_for_waiting(event));
    return event->backlog.is_done() ? CUDA_SUCCESS : CUDA_ERROR_NOT_READY;
}

API(cuEventSynchronize, , 2000, (CUevent event)) {
    ENTER(init);
    TRY(check_for_waiting(event));
    call.await(event->backlog);
    trim_pools();
    return CUDA_SUCCESS;
}

API_NEEDING(init, cuEventElapsedTime, , 2000, (float* milliseconds, CUevent start, CUevent end),
            elapsed(milliseconds, start, end));
API_NEEDING(init, cuEventElapsedTime, _v2, 12080, (float* milliseconds, CUevent start, CUevent end),
            elapsed(milliseconds, start, end));

API_WITH_TWIN(cuEventRecord, , _ptsz, 2000, (CUevent event, CUstream stream), record(call, event, stream));
API_WITH_TWIN(cuEventRecordWithFlags, , _ptsz, 11010, (CUevent event, CUstream stream, unsigned),
              record(call, event, stream));
API_WITH_TWIN(cuStreamWaitEvent, , _ptsz, 3020, (CUstream stream, CUevent event, unsigned),
              wait_for(call, stream, event));
