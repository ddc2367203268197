// Stands in for cuBLAS: handles with a workspace, and no arithmetic.
#include <cublas_v2.h>

#include "tests/simulated/libraries/workspace.h"

using namespace simulated;

cublasStatus_t cublasCreate_v2(cublasHandle_t* handle) {
    if (!handle) return CUBLAS_STATUS_NOT_INITIALIZED;
    Outcome outcome = create_handle(handle, 4 << 20);
    if (outcome == Outcome::done) return CUBLAS_STATUS_SUCCESS;
    return outcome == Outcome::no_memory ? CUBLAS_STATUS_ALLOC_FAILED : CUBLAS_STATUS_NOT_INITIALIZED;
}

cublasStatus_t cublasDestroy_v2(cublasHandle_t handle) {
    if (!handle) return CUBLAS_STATUS_NOT_INITIALIZED;
    destroy_handle(handle);
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasSetStream_v2(cublasHandle_t handle, cudaStream_t stream) {
    if (!handle) return CUBLAS_STATUS_NOT_INITIALIZED;
    workspace_of(handle)->stream = stream;
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasGetStream_v2(cublasHandle_t handle, cudaStream_t* stream) {
    if (!handle) return CUBLAS_STATUS_NOT_INITIALIZED;
    *stream = workspace_of(handle)->stream;
    return CUBLAS_STATUS_SUCCESS;
}
