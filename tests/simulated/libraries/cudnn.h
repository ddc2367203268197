// What the cuDNN stand-in exports. The real header is no part of the CUDA Toolkit.
#pragma once

using cudnnHandle_t = struct cudnnContext*;

// The values of cuDNN 9.
enum cudnnStatus_t {
    CUDNN_STATUS_SUCCESS = 0,
    CUDNN_STATUS_NOT_INITIALIZED = 1001,
    CUDNN_STATUS_BAD_PARAM = 2000,
    CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED = 4004,
};

extern "C" cudnnStatus_t cudnnCreate(cudnnHandle_t* handle);
extern "C" cudnnStatus_t cudnnDestroy(cudnnHandle_t handle);
