// Primary and created contexts, and each thread's stack of them.
#include <algorithm>

#include "tests/simulated/driver/blocks.h"
#include "tests/simulated/driver/capture.h"
#include "tests/simulated/driver/settings.h"
#include "tests/simulated/driver/stream.h"

#if CUDA_VERSION < 12050
struct CUctxCreateParams;
#endif

using namespace simulated;

namespace {

bool is_active(CUcontext context) { return driver.contexts.contains(context); }

bool is_primary(CUcontext context) {
    for (Device& device : driver.devices)
        if (context == &device.primary) return true;
    return false;
}

CUresult activate(CUcontext context) {
    TRY(charge(context->device, settings().context_bytes));
    context->id = ++driver.last_id;
    context->sticky_error = CUDA_SUCCESS;
    context->legacy_stream = {.context = context, .id = ++driver.last_id};
    driver.contexts.insert(context);
    return CUDA_SUCCESS;
}

// Stream-ordered and virtual memory have no owner, and stay.
void deactivate(CUcontext context) {
    if (!driver.contexts.erase(context)) return;
    for (auto entry = driver.blocks.begin(); entry != driver.blocks.end();) {
        auto visited = entry++;
        if (visited->second.owner == context) free_block(visited);
    }
    free_arrays_of(context);
    unload_modules_of(context);
    destroy_streams_and_events_of(context);
    refund(context->device, settings().context_bytes);
}

CUresult push(CUcontext context) {
    if (!is_active(context) && !is_primary(context)) return CUDA_ERROR_INVALID_CONTEXT;
    if (this_thread.depth == ThreadState::most_contexts) {
        // Programs that create contexts in a loop never pop them: forget the oldest.
        std::shift_left(std::begin(this_thread.contexts), std::end(this_thread.contexts), 1);
        this_thread.depth--;
    }
    this_thread.contexts[this_thread.depth++] = context;
    return CUDA_SUCCESS;
}

CUresult pop(CUcontext* context) {
    if (!this_thread.depth) return CUDA_ERROR_INVALID_CONTEXT;
    answer(context, this_thread.contexts[--this_thread.depth]);
    return CUDA_SUCCESS;
}

CUresult create(CUcontext* result, unsigned flags, CUdevice device) {
    if (!result) return CUDA_ERROR_INVALID_VALUE;
    if (!is_device(device)) return CUDA_ERROR_INVALID_DEVICE;
    auto* context = new CUctx_st;
    context->device = device;
    context->flags = flags;
    if (CUresult error = activate(context)) {
        delete context;
        return error;
    }
    return push(*result = context);
}

CUresult destroy(CUcontext context) {
    if (!is_active(context) || is_primary(context)) return CUDA_ERROR_INVALID_CONTEXT;
    if (this_thread.current() == context) pop(nullptr);
    deactivate(context);
    delete context;
    return CUDA_SUCCESS;
}

CUresult release_primary(CUdevice ordinal) {
    if (!is_device(ordinal)) return CUDA_ERROR_INVALID_DEVICE;
    Device& device = driver.devices[ordinal];
    if (!device.primary_references) return CUDA_ERROR_INVALID_CONTEXT;
    if (--device.primary_references == 0) deactivate(&device.primary);
    return CUDA_SUCCESS;
}

// As documented, this releases no reference.
CUresult reset_primary(CUdevice device) {
    if (!is_device(device)) return CUDA_ERROR_INVALID_DEVICE;
    deactivate(&driver.devices[device].primary);
    return CUDA_SUCCESS;
}

CUresult set_primary_flags(CUdevice device, unsigned flags) {
    return is_device(device) ? answer(&driver.devices[device].primary.flags, flags)
                             : CUDA_ERROR_INVALID_DEVICE;
}

// Replaces a null context with the current one. A context with a sticky error still answers questions.
CUresult resolve(CUcontext& context) {
    if (!context) context = this_thread.current();
    if (!context) return CUDA_ERROR_INVALID_CONTEXT;
    return is_active(context) ? CUDA_SUCCESS : CUDA_ERROR_CONTEXT_IS_DESTROYED;
}

CUresult get_device(CUdevice* device, CUcontext context) {
    TRY(resolve(context));
    return answer(device, context->device);
}

CUresult synchronize(Call& call, CUcontext context) {
    TRY(resolve(context));
    TRY(context->sticky_error);
    TRY(forbid_while_capturing_in(context));
    call.await(context->backlog);
    trim_pools();
    return CUDA_SUCCESS;
}

}  // namespace

API_NEEDING(init, cuCtxCreate, _v2, 3020, (CUcontext * context, unsigned flags, CUdevice device),
            create(context, flags, device));
API_NEEDING(init, cuCtxCreate, _v3, 11040,
            (CUcontext * context, CUexecAffinityParam*, int, unsigned flags, CUdevice device),
            create(context, flags, device));
API_NEEDING(init, cuCtxCreate, _v4, 12050,
            (CUcontext * context, CUctxCreateParams*, unsigned flags, CUdevice device),
            create(context, flags, device));
API_NEEDING(init, cuCtxDestroy, , 2000, (CUcontext context), destroy(context));
API_NEEDING(init, cuCtxDestroy, _v2, 4000, (CUcontext context), destroy(context));
API_NEEDING(init, cuCtxPushCurrent, _v2, 4000, (CUcontext context), push(context));
API_NEEDING(init, cuCtxPopCurrent, _v2, 4000, (CUcontext * context), pop(context));
API_NEEDING(init, cuCtxGetCurrent, , 4000, (CUcontext * context), answer(context, call.context));
API_NEEDING(init, cuCtxGetDevice, , 2000, (CUdevice * device), get_device(device, nullptr));
API_NEEDING(init, cuCtxGetDevice, _v2, 13000, (CUdevice * device, CUcontext context),
            get_device(device, context));
API_NEEDING(init, cuCtxSynchronize, , 2000, (), synchronize(call, nullptr));
API_NEEDING(init, cuCtxSynchronize, _v2, 13000, (CUcontext context), synchronize(call, context));
API_NEEDING(init, cuDevicePrimaryCtxRelease, , 7000, (CUdevice device), release_primary(device));
API_NEEDING(init, cuDevicePrimaryCtxRelease, _v2, 11000, (CUdevice device), release_primary(device));
API_NEEDING(init, cuDevicePrimaryCtxReset, , 7000, (CUdevice device), reset_primary(device));
API_NEEDING(init, cuDevicePrimaryCtxReset, _v2, 11000, (CUdevice device), reset_primary(device));
API_NEEDING(init, cuDevicePrimaryCtxSetFlags, , 7000, (CUdevice device, unsigned flags),
            set_primary_flags(device, flags));
API_NEEDING(init, cuDevicePrimaryCtxSetFlags, _v2, 11000, (CUdevice device, unsigned flags),
            set_primary_flags(device, flags));

API(cuDevicePrimaryCtxRetain, , 7000, (CUcontext * context, CUdevice ordinal)) {
    ENTER(init);
    if (!context) return CUDA_ERROR_INVALID_VALUE;
    if (!is_device(ordinal)) return CUDA_ERROR_INVALID_DEVICE;
    Device& device = driver.devices[ordinal];
    if (!is_active(&device.primary)) {
        TRY(activate(&device.primary));
    }
    device.primary_references++;
    return answer(context, &device.primary);
}

API(cuDevicePrimaryCtxGetState, , 7000, (CUdevice device, unsigned* flags, int* active)) {
    ENTER(init);
    if (!is_device(device)) return CUDA_ERROR_INVALID_DEVICE;
    TRY(answer(flags, driver.devices[device].primary.flags));
    return answer(active, is_active(&driver.devices[device].primary));
}

API(cuCtxSetCurrent, , 4000, (CUcontext context)) {
    ENTER(init);
    if (context && !is_active(context) && !is_primary(context)) return CUDA_ERROR_INVALID_CONTEXT;
    pop(nullptr);
    return context ? push(context) : CUDA_SUCCESS;
}

API(cuCtxGetId, , 12000, (CUcontext context, unsigned long long* id)) {
    ENTER(init);
    TRY(resolve(context));
    return answer(id, context->id);
}

API(cuCtxGetApiVersion, , 3020, (CUcontext context, unsigned* version)) {
    ENTER(init);
    TRY(resolve(context));
    return answer(version, 3020);
}

API_NEEDING(context, cuCtxGetFlags, , 7000, (unsigned* flags), answer(flags, call.context->flags));

API(cuCtxGetStreamPriorityRange, , 5050, (int* least, int* greatest)) {
    ENTER(context);
    answer(least, 0);
    answer(greatest, -5);
    return CUDA_SUCCESS;
}

API_NEEDING(context, cuCtxEnablePeerAccess, , 4000, (CUcontext peer, unsigned),
            is_active(peer) ? CUDA_SUCCESS : CUDA_ERROR_INVALID_CONTEXT);
