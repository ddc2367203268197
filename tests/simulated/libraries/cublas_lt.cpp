// Stands in for cuBLASLt, whose handles own no device memory: callers bring the workspace.
#include <cublasLt.h>

#include "tests/simulated/libraries/workspace.h"

using namespace simulated;

cublasStatus_t cublasLtCreate(cublasLtHandle_t* handle) {
    if (!handle) return CUBLAS_STATUS_INVALID_VALUE;
    return create_handle(handle, 0) == Outcome::done ? CUBLAS_STATUS_SUCCESS : CUBLAS_STATUS_NOT_INITIALIZED;
}

cublasStatus_t cublasLtDestroy(cublasLtHandle_t handle) {
    if (!handle) return CUBLAS_STATUS_NOT_INITIALIZED;
    destroy_handle(handle);
    return CUBLAS_STATUS_SUCCESS;
}
