// PyTorch's caching allocator hides tensors from the driver. But it reports each one to its profiler,
// running or not, through functions that libc10 exports.
#include "interposers/cuda/cuda_call.h"

namespace gputrace::interposers {
namespace {

// c10::Device is a type and an index, a byte each, passed in one register. The functions return nothing.
using TorchDevice = uint64_t;
using ReportUsage = long (*)(void*, int64_t, size_t, size_t, TorchDevice);
using ReportFailure = long (*)(int64_t, size_t, size_t, TorchDevice);

bool is_cuda(TorchDevice device) { return uint8_t(device) == 1; }

// How often the driver had refused this thread memory, when its last request to the allocator ended.
[[gnu::tls_model("initial-exec")]] constinit thread_local uint32_t refusals_seen = 0;

int16_t note_totals(TorchDevice device, size_t allocated, size_t reserved) {
    const auto index = int16_t(uint8_t(device >> 8));
    if (format::DeviceRecord* record = describe_device(index)) {
        shim::commit(record->allocated, allocated);
        shim::commit(record->reserved, reserved);
    }
    return index;
}

// The allocator holds its lock here, so a block's events come in their true order.
long report_usage(auto real, void* block, int64_t change, size_t allocated, size_t reserved,
                  TorchDevice device) {
    if (!is_cuda(device)) return real(block, change, allocated, reserved, device);
    if (CudaCall call(real.hook); call) {
        const int16_t index = note_totals(device, allocated, reserved);
        const shim::Handle handle = handle_in(kTensor, block);
        call.stamp();
        if (change > 0) {
            shim::record_allocation({Resource::tensor, handle, uint64_t(change), index}, call.stack(),
                                    call.time());
            shim::note_success(index, call.thread().serial, change);
            refusals_seen = call.thread().inner_failures;
        } else {
            shim::end_release(shim::begin_release(handle), true, call.time());
        }
        call.finish(handle.value, {0, false, change > 0 ? Detail::bytes : Detail::none, uint64_t(change)});
    }
    return real(block, change, allocated, reserved, device);
}

// Comes after the allocator has emptied its cache and tried again.
long report_failure(auto real, int64_t requested, size_t allocated, size_t reserved, TorchDevice device) {
    if (!is_cuda(device)) return real(requested, allocated, reserved, device);
    if (CudaCall call(real.hook); call) {
        call.stamp();
        call.place.device = note_totals(device, allocated, reserved);
        format::FailureRecord failure =
            call.failure(format::FailureKind::out_of_memory, CUDA_ERROR_OUT_OF_MEMORY);
        failure.requested = requested;
        failure.is_capped = refusals_seen == call.thread().inner_failures;
        refusals_seen = call.thread().inner_failures;
        shim::record_failure(failure);
        call.finish(0, {0, false, Detail::bytes, uint64_t(requested)});
    }
    return real(requested, allocated, reserved, device);
}

}  // namespace

// The totals were signed before PyTorch 2.0.
// clang-format off
#define GPUTRACE_TORCH_HOOK(id, name, symbol, Type, handler) \
    GPUTRACE_EXPORT_ROW(id, "c10::" name, "_ZN3c1027" name symbol "NS_6DeviceE", "GPUTRACE_CUDA", nullptr, nullptr, library, false, Type, handler)
GPUTRACE_TORCH_HOOK(usage, "reportMemoryUsageToProfiler", "EPvlmm", ReportUsage, report_usage)
GPUTRACE_TORCH_HOOK(signed_usage, "reportMemoryUsageToProfiler", "EPvlll", ReportUsage, report_usage)
GPUTRACE_TORCH_HOOK(failure, "reportOutOfMemoryToProfiler", "Elmm", ReportFailure, report_failure)
GPUTRACE_TORCH_HOOK(signed_failure, "reportOutOfMemoryToProfiler", "Elll", ReportFailure, report_failure)
// clang-format on

}  // namespace gputrace::interposers
