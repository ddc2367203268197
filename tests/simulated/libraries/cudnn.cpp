// Stands in for cuDNN: handles with a workspace, and no arithmetic.
#include "tests/simulated/libraries/cudnn.h"

#include "tests/simulated/libraries/workspace.h"

using namespace simulated;

cudnnStatus_t cudnnCreate(cudnnHandle_t* handle) {
    if (!handle) return CUDNN_STATUS_BAD_PARAM;
    Outcome outcome = create_handle(handle, 1 << 20);
    if (outcome == Outcome::done) return CUDNN_STATUS_SUCCESS;
    return outcome == Outcome::no_memory ? CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED
                                         : CUDNN_STATUS_NOT_INITIALIZED;
}

cudnnStatus_t cudnnDestroy(cudnnHandle_t handle) {
    if (handle) destroy_handle(handle);
    return CUDNN_STATUS_SUCCESS;
}
