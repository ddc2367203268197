#include "tests/simulated/driver/stream.h"

#include <algorithm>
#include <cstring>

#include "tests/simulated/driver/blocks.h"
#include "tests/simulated/driver/callbacks.h"
#include "tests/simulated/driver/capture.h"

using namespace simulated;

namespace {

bool is_legacy(CUstream stream) { return stream == &stream->context->legacy_stream; }

void fill(const Work& work) {
    if (work.unit == 1 || work.source == 0) {
        memset(pointer_to(work.target), int(work.source), work.bytes);
        return;
    }
    for (size_t at = 0; at < work.bytes; at += work.unit)
        memcpy(pointer_to(work.target + at), &work.source, work.unit);
}

CUresult allocate_for_graph(CUdevice device, const Work& work) {
    if (driver.blocks.contains(work.target)) return CUDA_ERROR_INVALID_VALUE;
    TRY(charge(device, work.bytes));
    driver.blocks.emplace(work.target, Block{Block::Kind::graph, work.bytes, device});
    return CUDA_SUCCESS;
}

CUresult free_device_memory(CUdeviceptr address) {
    using enum Block::Kind;
    auto entry = driver.blocks.find(address);
    if (entry == driver.blocks.end()) return CUDA_ERROR_INVALID_VALUE;
    if (auto kind = entry->second.kind; kind != pooled && kind != graph && kind != linear)
        return CUDA_ERROR_INVALID_VALUE;
    free_block(entry);
    return CUDA_SUCCESS;
}

void hold_up(CUstream stream, const Backlog& backlog) {
    stream->backlog.add(backlog);
    stream->context->backlog.add(backlog);
    // The legacy stream waits for every blocking stream.
    if (!(stream->flags & CU_STREAM_NON_BLOCKING)) stream->context->legacy_stream.backlog.add(backlog);
}

void call_back(CUstream stream, const Work& work, CUstream callers_handle) {
    hold_up(stream, {queue_callback(work, callers_handle), {}});
}

CUresult wait_for_value(const Call& call, CUstream stream, CUdeviceptr address, uint32_t value,
                        unsigned flags) {
    if (address == 0 || flags != CU_STREAM_WAIT_VALUE_GEQ) return CUDA_ERROR_INVALID_VALUE;
    TRY(resolve_for_work(call, stream));
    TRY(forbid_on(stream));
    hold_up(stream, {0, {{reinterpret_cast<uint32_t*>(address), value}}});
    return CUDA_SUCCESS;
}

CUresult create(const Call& call, CUstream* stream, unsigned flags, int priority) {
    if (!stream || flags > CU_STREAM_NON_BLOCKING) return CUDA_ERROR_INVALID_VALUE;
    *stream = new CUstream_st{call.context, flags, std::clamp(priority, -5, 0), ++driver.last_id};
    driver.streams.insert(*stream);
    return CUDA_SUCCESS;
}

void discard(CUstream stream) {
    leave_capture(stream);
    delete stream;
}

CUresult destroy(CUstream stream) {
    if (!driver.streams.erase(stream)) return CUDA_ERROR_INVALID_HANDLE;
    discard(stream);
    return CUDA_SUCCESS;
}

CUresult resolve_for_waiting(const Call& call, CUstream& stream) {
    TRY(resolve_for_work(call, stream));
    TRY(forbid_on(stream));
    return forbid_unsafe_call();
}

CUresult synchronize(Call& call, CUstream stream) {
    TRY(resolve_for_waiting(call, stream));
    call.await(stream->backlog);
    trim_pools();
    return CUDA_SUCCESS;
}

CUresult query(const Call& call, CUstream stream) {
    TRY(resolve_for_waiting(call, stream));
    return stream->backlog.is_done() ? CUDA_SUCCESS : CUDA_ERROR_NOT_READY;
}

template <class Output, class Field>
CUresult get(const Call& call, CUstream stream, Output* output, Field CUstream_st::*field) {
    TRY(resolve(call, stream));
    return answer(output, stream->*field);
}

// Nothing says that the next two are legal during capture, so a tracer may not count on it.
CUresult get_id(const Call& call, CUstream stream, unsigned long long* id) {
    TRY(resolve(call, stream));
    TRY(forbid_on(stream));
    return answer(id, stream->id);
}

CUresult get_device(const Call& call, CUstream stream, CUdevice* device) {
    TRY(resolve(call, stream));
    TRY(forbid_on(stream));
    return answer(device, stream->context->device);
}

CUresult add_callback(const Call& call, CUstream handle, CUstreamCallback callback, void* argument) {
    if (!callback) return CUDA_ERROR_INVALID_VALUE;
    CUstream stream = handle;
    TRY(resolve_for_work(call, stream));
    TRY(forbid_on(stream));
    call_back(stream, {Work::Kind::stream_callback, CUdeviceptr(callback), address_of(argument)}, handle);
    return CUDA_SUCCESS;
}

CUresult launch_host_function(const Call& call, CUstream stream, CUhostFn function, void* argument) {
    if (!function) return CUDA_ERROR_INVALID_VALUE;
    return submit(call, stream, {Work::Kind::host_function, CUdeviceptr(function), address_of(argument)});
}

}  // namespace

CUresult simulated::resolve(const Call& call, CUstream& stream) {
    if (!stream) stream = call.null_stream;
    if (stream == CU_STREAM_LEGACY) {
        stream = &call.context->legacy_stream;
    } else if (stream == CU_STREAM_PER_THREAD) {
        if (!this_thread.own_stream) this_thread.own_stream = new CUstream_st{.id = ++driver.last_id};
        stream = this_thread.own_stream;
        stream->context = call.context;
    } else if (!driver.streams.contains(stream)) {
        return CUDA_ERROR_INVALID_HANDLE;
    }
    return CUDA_SUCCESS;
}

CUresult simulated::resolve_for_work(const Call& call, CUstream& stream) {
    TRY(resolve(call, stream));
    if (driver.captures.empty()) return CUDA_SUCCESS;
    if (stream->capture && stream->capture->invalidated) return CUDA_ERROR_STREAM_CAPTURE_INVALIDATED;
    return is_legacy(stream) ? forbid_legacy_stream(stream->context) : CUDA_SUCCESS;
}

CUresult simulated::perform(CUstream stream, const Work& work) {
    if (stream->capture) {
        stream->capture->graph->nodes.push_back(work);
        return CUDA_SUCCESS;
    }
    switch (work.kind) {
        case Work::Kind::kernel: break;
        case Work::Kind::copy: memmove(pointer_to(work.target), pointer_to(work.source), work.bytes); break;
        case Work::Kind::fill: fill(work); break;
        case Work::Kind::host_function:
        case Work::Kind::stream_callback: call_back(stream, work, stream); break;
        case Work::Kind::allocate: return allocate_for_graph(stream->context->device, work);
        case Work::Kind::free: return free_device_memory(work.target);
    }
    return CUDA_SUCCESS;
}

CUresult simulated::submit(const Call& call, CUstream stream, const Work& work) {
    TRY(resolve_for_work(call, stream));
    return perform(stream, work);
}

void simulated::destroy_streams_and_events_of(CUcontext context) {
    std::erase_if(driver.streams, [context](CUstream stream) {
        if (stream->context != context) return false;
        discard(stream);
        return true;
    });
    std::erase_if(driver.events, [context](CUevent event) {
        if (event->context != context) return false;
        delete event;
        return true;
    });
}

API_NEEDING(context, cuStreamCreate, , 2000, (CUstream * stream, unsigned flags),
            create(call, stream, flags, 0));
API_NEEDING(context, cuStreamCreateWithPriority, , 5050, (CUstream * stream, unsigned flags, int priority),
            create(call, stream, flags, priority));
API_NEEDING(init, cuStreamDestroy, , 2000, (CUstream stream), destroy(stream));
API_NEEDING(init, cuStreamDestroy, _v2, 4000, (CUstream stream), destroy(stream));

API_WITH_TWIN(cuStreamSynchronize, , _ptsz, 2000, (CUstream stream), synchronize(call, stream));
API_WITH_TWIN(cuStreamQuery, , _ptsz, 2000, (CUstream stream), query(call, stream));
API_WITH_TWIN(cuStreamGetCtx, , _ptsz, 9020, (CUstream stream, CUcontext* context),
              get(call, stream, context, &CUstream_st::context));
API_WITH_TWIN(cuStreamGetFlags, , _ptsz, 5050, (CUstream stream, unsigned* flags),
              get(call, stream, flags, &CUstream_st::flags));
API_WITH_TWIN(cuStreamGetPriority, , _ptsz, 5050, (CUstream stream, int* priority),
              get(call, stream, priority, &CUstream_st::priority));
API_WITH_TWIN(cuStreamGetId, , _ptsz, 12000, (CUstream stream, unsigned long long* id),
              get_id(call, stream, id));
API_WITH_TWIN(cuStreamGetDevice, , _ptsz, 12080, (CUstream stream, CUdevice* device),
              get_device(call, stream, device));
API_WITH_TWIN(cuStreamAddCallback, , _ptsz, 5000,
              (CUstream stream, CUstreamCallback callback, void* argument, unsigned),
              add_callback(call, stream, callback, argument));
API_WITH_TWIN(cuLaunchHostFunc, , _ptsz, 10000, (CUstream stream, CUhostFn function, void* argument),
              launch_host_function(call, stream, function, argument));
API_WITH_TWIN(cuStreamWaitValue32, , _ptsz, 8000,
              (CUstream stream, CUdeviceptr address, cuuint32_t value, unsigned flags),
              wait_for_value(call, stream, address, value, flags));
API_WITH_TWIN(cuStreamWaitValue32, _v2, _ptsz, 11070,
              (CUstream stream, CUdeviceptr address, cuuint32_t value, unsigned flags),
              wait_for_value(call, stream, address, value, flags));

// The second output is a green context, and there are none.
API_WITH_TWIN(cuStreamGetCtx, _v2, _ptsz, 12050,
              (CUstream stream, CUcontext* context, struct CUgreenCtx_st** green),
              (answer(green, nullptr), get(call, stream, context, &CUstream_st::context)));
