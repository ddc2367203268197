// The current device, and the primary contexts that the runtime retains when it first needs them.
#include <atomic>

#include "tests/simulated/runtime/driver_access.h"

using namespace simulated;

namespace {

constexpr int most_devices = 64;
std::atomic<CUcontext> retained[most_devices];
thread_local int selected_device = 0;

CUresult select_device(int device) {
    CUcontext context = nullptr;
    TRY(ensure_primary_context(&context, device));
    selected_device = device;
    return DRIVER(cuCtxSetCurrent, 4000)(context);
}

// Fails if the thread has no context, or one that has been destroyed or reset.
CUresult device_of_current_context(int* device) { return DRIVER(cuCtxGetDevice, 2000)(device); }

CUresult get_device(int* device) {
    if (!device) return CUDA_ERROR_INVALID_VALUE;
    *device = selected_device;
    CUresult result = device_of_current_context(device);
    return result == CUDA_ERROR_NOT_INITIALIZED ? result : CUDA_SUCCESS;
}

CUresult reset_device() {
    int device = 0;
    TRY(get_device(&device));
    selected_device = device;
    if (retained[device].exchange(nullptr)) DRIVER(cuDevicePrimaryCtxRelease, 11000)(device);
    return DRIVER(cuDevicePrimaryCtxReset, 11000)(device);
}

CUresult enable_peer_access(int device, unsigned flags) {
    CUcontext peer = nullptr;
    TRY(ensure_primary_context(&peer, device));
    return DRIVER(cuCtxEnablePeerAccess, 4000)(peer, flags);
}

}  // namespace

CUresult simulated::ensure_primary_context(CUcontext* context, int device) {
    if (device < 0 || device >= most_devices) return CUDA_ERROR_INVALID_DEVICE;
    unsigned flags = 0;
    int active = 0;
    TRY(DRIVER(cuDevicePrimaryCtxGetState, 7000)(device, &flags, &active));
    *context = retained[device];
    if (*context && active) return CUDA_SUCCESS;
    TRY(DRIVER(cuDevicePrimaryCtxRetain, 7000)(context, device));
    // One reference is enough, after a reset by someone else or a race with another thread.
    return retained[device].exchange(*context) ? DRIVER(cuDevicePrimaryCtxRelease, 11000)(device)
                                               : CUDA_SUCCESS;
}

CUresult simulated::ensure_context() {
    TRY(initialize());
    int device = 0;
    return device_of_current_context(&device) == CUDA_SUCCESS ? CUDA_SUCCESS : select_device(selected_device);
}

API_AFTER_INIT(cudaSetDevice, (int device), select_device(device));
API_AFTER_INIT(cudaGetDevice, (int* device), get_device(device));
API_AFTER_INIT(cudaGetDeviceCount, (int* count), DRIVER(cuDeviceGetCount, 2000)(count));
API_AFTER_INIT(cudaDeviceReset, (), reset_device());
API_AFTER_INIT(cudaDeviceGetAttribute, (int* value, cudaDeviceAttr attribute, int device),
               DRIVER(cuDeviceGetAttribute, 2000)(value, CUdevice_attribute(attribute), device));
API_AFTER_INIT(cudaDeviceGetPCIBusId, (char* id, int room, int device),
               DRIVER(cuDeviceGetPCIBusId, 4010)(id, room, device));
API_AFTER_INIT(cudaDeviceCanAccessPeer, (int* can, int device, int peer),
               DRIVER(cuDeviceCanAccessPeer, 4000)(can, device, peer));
API(cudaDeviceEnablePeerAccess, (int device, unsigned flags), enable_peer_access(device, flags));
API(cudaDeviceGetStreamPriorityRange, (int* least, int* greatest),
    DRIVER(cuCtxGetStreamPriorityRange, 5050)(least, greatest));
API(cudaDeviceSynchronize, (), DRIVER(cuCtxSynchronize, 2000)());
API(cudaProfilerStart, (), CUDA_SUCCESS);
API(cudaProfilerStop, (), CUDA_SUCCESS);
