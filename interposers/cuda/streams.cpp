// Streams, events, and the work that goes into them.
#include <cudaTypedefs.h>

#include "interposers/cuda/cuda_call.h"
#include "shim/containers/hash_index.h"
#include "shim/event_marks.h"

namespace gputrace::interposers {
namespace {

using format::LaunchKind;

constinit std::atomic<uint16_t> destroyed_streams{};

format::LaunchRecord describe(CudaCall& call, LaunchKind kind, format::Ticks time, uint64_t stream) {
    return {time,
            stream,
            call.stack(),
            call.thread().tid,
            call.id(),
            call.place.device,
            kind,
            uint8_t(shim::hash_of(call.place.context)),
            destroyed_streams.load(std::memory_order_relaxed)};
}

void record(CudaCall& call, LaunchKind kind, format::Ticks time, uint64_t stream) {
    shim::record_launch(describe(call, kind, time, stream));
}

// Its work goes on, and its handle can come back.
CUresult destroy_stream(auto real, CUstream stream) {
    destroyed_streams.fetch_add(1, std::memory_order_relaxed);
    return release<kStream>(real, stream);
}

CUresult launch(auto real, auto... arguments) {
    CudaCall call(real.hook);
    if (!call) return real(arguments...);
    const uint64_t stream = address_of(stream_of(real.hook, arguments...));
    const CUresult result = call.run(stream, [&] { return real(arguments...); });
    if (result == CUDA_SUCCESS) shim::note_successful_launch();
    // With CUDA_LAUNCH_BLOCKING, the launch that returns the error is the one that caused it.
    record(call, LaunchKind::launch, call.time(), stream);
    call.conclude(result, stream, Purpose::work);
    return result;
}

GPUTRACE_INLINE CUresult settle_stream(auto real, auto... arguments) {
    CudaCall call(real.hook);
    if (!call) return real(arguments...);
    const uint64_t stream = address_of(stream_of(real.hook, arguments...));
    const format::Ticks began = call.stamp();
    const CUresult result = call.run(stream, [&] { return real(arguments...); });
    if (result == CUDA_SUCCESS) record(call, LaunchKind::stream_settled, began, stream);
    call.conclude(result, stream, Purpose::work);
    return result;
}

CUresult synchronize_stream(auto real, CUstream stream) { return settle_stream(real, stream); }

// The one copy that returns only when it is done, whatever the memory, and so waits for the default stream.
CUresult copy_to_host(auto real, void* target, CUdeviceptr source, size_t bytes) {
    return bytes != 0 ? settle_stream(real, target, source, bytes) : span(real, target, source, bytes);
}

// The handle may have been that of an event which went with its context.
CUresult create_unmarked_event(auto real, CUevent* out, unsigned flags) {
    const CUresult result = create_event(real, out, flags);
    if (result == CUDA_SUCCESS && out != nullptr) shim::clear_event_mark(address_of(*out));
    return result;
}

// With a flag, it only adds a node to the graph that is being captured.
CUresult record_event(auto real, CUevent event, CUstream given, auto... flags) {
    CudaCall call(real.hook);
    if (!call) return real(event, given, flags...);
    const uint64_t stream = address_of(stream_of(real.hook, given));
    const format::Ticks began = call.stamp();
    shim::clear_event_mark(address_of(event));
    const CUresult result = call.run(stream, [&] { return real(event, given, flags...); });
    if (result == CUDA_SUCCESS && ((flags == 0) && ...))
        shim::set_event_mark(address_of(event),
                             {describe(call, LaunchKind::stream_settled, began, stream), call.time()});
    call.conclude(result, stream, Purpose::work);
    return result;
}

CUresult settle_event(auto real, CUevent event) {
    CudaCall call(real.hook);
    if (!call) return real(event);
    const format::Ticks began = call.stamp();
    const CUresult result = call.run(address_of(event), [&] { return real(event); });
    if (const auto mark = result == CUDA_SUCCESS ? shim::take_event_mark(address_of(event)) : std::nullopt;
        mark && mark->returned <= began) {
        shim::record_launch(mark->settling);
    }
    call.conclude(result, address_of(event), Purpose::work);
    return result;
}

// CUDA 13 can name a context other than the current one.
CUresult synchronize_context(auto real, auto... context) {
    CudaCall call(real.hook);
    if (!call) return real(context...);
    const bool is_current = ((context == nullptr || address_of(context) == call.place.context) && ...);
    if (!is_current)
        ((call.place = {address_of(context), shim::device_of(handle_in(kContext, context))}), ...);
    const format::Ticks began = call.stamp();
    const CUresult result = call.run(0, [&] { return real(context...); });
    if (result == CUDA_SUCCESS) record(call, LaunchKind::device_settled, began, 0);
    call.conclude(result, 0, Purpose::work);
    return result;
}

#if CUDA_VERSION >= 13000
using SynchronizeGiven = PFN_cuCtxSynchronize_v13000;
#else
using SynchronizeGiven = CUresult (*)(CUcontext);
#endif

}  // namespace

// clang-format off
GPUTRACE_DRIVER_HOOK(cuStreamCreate, cuStreamCreate, PFN_cuStreamCreate_v2000, create_stream)
GPUTRACE_DRIVER_HOOK(cuStreamCreateWithPriority, cuStreamCreateWithPriority, PFN_cuStreamCreateWithPriority_v5050, create_stream)
GPUTRACE_DRIVER_HOOK(cuStreamDestroy, cuStreamDestroy, PFN_cuStreamDestroy_v4000, destroy_stream)
GPUTRACE_DRIVER_HOOK(cuStreamDestroy, cuStreamDestroy_v2, PFN_cuStreamDestroy_v4000, destroy_stream)
GPUTRACE_DRIVER_HOOK(cuEventCreate, cuEventCreate, PFN_cuEventCreate_v2000, create_unmarked_event)
GPUTRACE_DRIVER_HOOK(cuEventDestroy, cuEventDestroy, PFN_cuEventDestroy_v4000, release<kEvent>)
GPUTRACE_DRIVER_HOOK(cuEventDestroy, cuEventDestroy_v2, PFN_cuEventDestroy_v4000, release<kEvent>)

GPUTRACE_DRIVER_HOOK(cuCtxSynchronize, cuCtxSynchronize, PFN_cuCtxSynchronize_v2000, synchronize_context)
GPUTRACE_DRIVER_HOOK(cuCtxSynchronize, cuCtxSynchronize_v2, SynchronizeGiven, synchronize_context)
GPUTRACE_DRIVER_STREAM_HOOK(cuStreamSynchronize, cuStreamSynchronize, _ptsz, PFN_cuStreamSynchronize_v2000, synchronize_stream)
GPUTRACE_DRIVER_STREAM_HOOK(cuMemcpyDtoH, cuMemcpyDtoH_v2, _ptds, PFN_cuMemcpyDtoH_v3020, copy_to_host)
GPUTRACE_DRIVER_STREAM_HOOK(cuStreamQuery, cuStreamQuery, _ptsz, PFN_cuStreamQuery_v2000, synchronize_stream)
GPUTRACE_DRIVER_STREAM_HOOK(cuEventRecord, cuEventRecord, _ptsz, PFN_cuEventRecord_v2000, record_event)
GPUTRACE_DRIVER_STREAM_HOOK(cuEventRecordWithFlags, cuEventRecordWithFlags, _ptsz, PFN_cuEventRecordWithFlags_v11010, record_event)
GPUTRACE_DRIVER_HOOK(cuEventSynchronize, cuEventSynchronize, PFN_cuEventSynchronize_v2000, settle_event)
GPUTRACE_DRIVER_HOOK(cuEventQuery, cuEventQuery, PFN_cuEventQuery_v2000, settle_event)

GPUTRACE_DRIVER_STREAM_HOOK(cuLaunchKernel, cuLaunchKernel, _ptsz, PFN_cuLaunchKernel_v4000, launch)
GPUTRACE_DRIVER_STREAM_HOOK(cuLaunchKernelEx, cuLaunchKernelEx, _ptsz, PFN_cuLaunchKernelEx_v11060, launch)
GPUTRACE_DRIVER_STREAM_HOOK(cuLaunchCooperativeKernel, cuLaunchCooperativeKernel, _ptsz, PFN_cuLaunchCooperativeKernel_v9000, launch)
GPUTRACE_DRIVER_STREAM_HOOK(cuGraphLaunch, cuGraphLaunch, _ptsz, PFN_cuGraphLaunch_v10000, launch)
GPUTRACE_DRIVER_STREAM_HOOK(cuLaunchHostFunc, cuLaunchHostFunc, _ptsz, PFN_cuLaunchHostFunc_v10000, span)
GPUTRACE_DRIVER_STREAM_HOOK(cuStreamAddCallback, cuStreamAddCallback, _ptsz, PFN_cuStreamAddCallback_v5000, span)

GPUTRACE_DRIVER_HOOK(cuModuleLoad, cuModuleLoad, PFN_cuModuleLoad_v2000, span)
GPUTRACE_DRIVER_HOOK(cuModuleLoadData, cuModuleLoadData, PFN_cuModuleLoadData_v2000, span)
GPUTRACE_DRIVER_HOOK(cuModuleLoadDataEx, cuModuleLoadDataEx, PFN_cuModuleLoadDataEx_v2010, span)
GPUTRACE_DRIVER_HOOK(cuModuleLoadFatBinary, cuModuleLoadFatBinary, PFN_cuModuleLoadFatBinary_v2000, span)
GPUTRACE_DRIVER_HOOK(cuModuleUnload, cuModuleUnload, PFN_cuModuleUnload_v2000, release<kModule>)
GPUTRACE_DRIVER_HOOK(cuLibraryLoadData, cuLibraryLoadData, PFN_cuLibraryLoadData_v12000, span)
GPUTRACE_DRIVER_HOOK(cuLibraryLoadFromFile, cuLibraryLoadFromFile, PFN_cuLibraryLoadFromFile_v12000, span)
GPUTRACE_DRIVER_HOOK(cuLibraryUnload, cuLibraryUnload, PFN_cuLibraryUnload_v12000, release<kModule>)
// clang-format on

}  // namespace gputrace::interposers
