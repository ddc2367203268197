// A context takes its streams, events and memory along when it goes, except for virtual and
// stream-ordered memory.
#include <cudaTypedefs.h>

#include <tuple>

#include "interposers/cuda/cuda_call.h"

namespace gputrace::interposers {
namespace {

constinit std::atomic<int> primary_references[shim::kMostDevices]{};

bool is_tracked(CUdevice device) { return device >= 0 && device < shim::kMostDevices; }

CUresult initialize(auto real, unsigned flags) {
    CudaCall call(real.hook);
    if (!call) return real(flags);
    const CUresult result = call.run(0, [&] { return real(flags); });
    if (result == CUDA_SUCCESS) call.note_initialization();
    call.conclude(result, 0, Purpose::work);
    return result;
}

// In every version, the device is the last argument.
GPUTRACE_INLINE CUresult gain_context(auto real, bool is_primary, CUcontext* out, auto... rest) {
    const CUdevice device = std::get<sizeof...(rest) - 1>(std::tuple(rest...));
    const auto describe = [&](Acquisition& acquired, bool succeeded) {
        acquired.device = int16_t(device);
        const shim::Handle context = succeeded ? handle_at(kContext, out) : shim::Handle{};
        if (context.value == 0) return;
        remember_context(context.value, acquired.device, is_primary);
        if (is_primary && is_tracked(device)) ++primary_references[device];
        // A primary context is charged to whoever retained it first.
        if (!is_primary || shim::device_of(context) == format::kUnknownDevice) acquired.handle = context;
        acquired.owner = context.value;
    };
    return acquire(real, Resource::context, 1, describe, out, rest...);
}

CUresult create(auto real, CUcontext* out, auto... rest) { return gain_context(real, false, out, rest...); }

CUresult retain(auto real, CUcontext* out, CUdevice device) { return gain_context(real, true, out, device); }

// `is_gone` is asked once the call has succeeded.
GPUTRACE_INLINE CUresult lose_context(auto real, uint64_t context, auto is_gone, auto argument) {
    CudaCall call(real.hook);
    if (!call) return real(argument);
    const format::Ticks began = call.stamp();
    const CUresult result = call.run(context, [&] { return real(argument); });
    if (result == CUDA_SUCCESS && is_gone() && context != 0) {
        shim::release_owned(context, began);
        shim::note_context_loss(context);
    }
    call.conclude(result, context, Purpose::releasing);
    return result;
}

CUresult destroy(auto real, CUcontext context) {
    const auto is_gone = [&] {
        forget_context(address_of(context));
        return true;
    };
    return lose_context(real, address_of(context), is_gone, context);
}

CUresult release_primary(auto real, CUdevice device) {
    // It goes below zero if a retain was not seen, and then the last release cannot be told.
    const auto is_last = [&] { return is_tracked(device) && --primary_references[device] == 0; };
    return lose_context(real, primary_context(int16_t(device)), is_last, device);
}

CUresult reset_primary(auto real, CUdevice device) {
    return lose_context(
        real, primary_context(int16_t(device)), [] { return true; }, device);
}

#if CUDA_VERSION >= 12050
using CreateWithParameters = PFN_cuCtxCreate_v12050;
#else
using CreateWithParameters = CUresult (*)(CUcontext*, void*, unsigned, CUdevice);
#endif

}  // namespace

// clang-format off
GPUTRACE_DRIVER_HOOK(cuInit, cuInit, PFN_cuInit_v2000, initialize)
GPUTRACE_DRIVER_HOOK(cuCtxCreate, cuCtxCreate, PFN_cuCtxCreate_v3020, create)
GPUTRACE_DRIVER_HOOK(cuCtxCreate, cuCtxCreate_v2, PFN_cuCtxCreate_v3020, create)
GPUTRACE_DRIVER_HOOK(cuCtxCreate, cuCtxCreate_v3, PFN_cuCtxCreate_v11040, create)
GPUTRACE_DRIVER_HOOK(cuCtxCreate, cuCtxCreate_v4, CreateWithParameters, create)
GPUTRACE_DRIVER_HOOK(cuCtxDestroy, cuCtxDestroy, PFN_cuCtxDestroy_v4000, destroy)
GPUTRACE_DRIVER_HOOK(cuCtxDestroy, cuCtxDestroy_v2, PFN_cuCtxDestroy_v4000, destroy)
GPUTRACE_DRIVER_HOOK(cuDevicePrimaryCtxRetain, cuDevicePrimaryCtxRetain, PFN_cuDevicePrimaryCtxRetain_v7000, retain)
GPUTRACE_DRIVER_HOOK(cuDevicePrimaryCtxRelease, cuDevicePrimaryCtxRelease, PFN_cuDevicePrimaryCtxRelease_v11000, release_primary)
GPUTRACE_DRIVER_HOOK(cuDevicePrimaryCtxRelease, cuDevicePrimaryCtxRelease_v2, PFN_cuDevicePrimaryCtxRelease_v11000, release_primary)
GPUTRACE_DRIVER_HOOK(cuDevicePrimaryCtxReset, cuDevicePrimaryCtxReset, PFN_cuDevicePrimaryCtxReset_v11000, reset_primary)
GPUTRACE_DRIVER_HOOK(cuDevicePrimaryCtxReset, cuDevicePrimaryCtxReset_v2, PFN_cuDevicePrimaryCtxReset_v11000, reset_primary)
// clang-format on

}  // namespace gputrace::interposers
