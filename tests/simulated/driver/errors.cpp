// The names of the errors that the simulated driver returns, or that tests are likely to inject.
#include "tests/simulated/driver/call.h"

using namespace simulated;

namespace {

struct Error {
    CUresult code;
    const char* name;
    const char* meaning;
};

#define ERROR(name, meaning) \
    { CUDA_ERROR_##name, "CUDA_ERROR_" #name, meaning }

constexpr Error errors[] = {
    {CUDA_SUCCESS, "CUDA_SUCCESS", "no error"},
    ERROR(INVALID_VALUE, "invalid argument"),
    ERROR(OUT_OF_MEMORY, "out of memory"),
    ERROR(NOT_INITIALIZED, "initialization error"),
    ERROR(NO_DEVICE, "no CUDA-capable device is detected"),
    ERROR(INVALID_DEVICE, "invalid device ordinal"),
    ERROR(INVALID_CONTEXT, "invalid device context"),
    ERROR(ECC_UNCORRECTABLE, "uncorrectable ECC error encountered"),
    ERROR(FILE_NOT_FOUND, "file not found"),
    ERROR(OPERATING_SYSTEM, "OS call failed"),
    ERROR(INVALID_HANDLE, "invalid resource handle"),
    ERROR(ILLEGAL_STATE, "the operation cannot be performed in the present state"),
    ERROR(NOT_FOUND, "named symbol not found"),
    ERROR(NOT_READY, "device not ready"),
    ERROR(ILLEGAL_ADDRESS, "an illegal memory access was encountered"),
    ERROR(LAUNCH_TIMEOUT, "the launch timed out and was terminated"),
    ERROR(CONTEXT_IS_DESTROYED, "context is destroyed"),
    ERROR(ASSERT, "device-side assert triggered"),
    ERROR(HOST_MEMORY_ALREADY_REGISTERED, "part or all of the requested memory range is already mapped"),
    ERROR(HOST_MEMORY_NOT_REGISTERED, "pointer does not correspond to a registered memory region"),
    ERROR(MISALIGNED_ADDRESS, "misaligned address"),
    ERROR(LAUNCH_FAILED, "unspecified launch failure"),
    ERROR(NOT_PERMITTED, "operation not permitted"),
    ERROR(NOT_SUPPORTED, "operation not supported"),
    ERROR(STREAM_CAPTURE_UNSUPPORTED, "operation not permitted when stream is capturing"),
    ERROR(STREAM_CAPTURE_INVALIDATED, "operation failed due to a previous error during capture"),
    ERROR(STREAM_CAPTURE_MERGE, "operation would result in a merge of separate capture sequences"),
    ERROR(STREAM_CAPTURE_UNMATCHED, "capture was not ended in the same stream as it began"),
    ERROR(STREAM_CAPTURE_IMPLICIT, "operation would make the legacy stream depend on a capturing stream"),
    ERROR(CAPTURED_EVENT, "operation not permitted on an event last recorded in a capturing stream"),
    ERROR(STREAM_CAPTURE_WRONG_THREAD, "attempt to terminate a capture sequence from another thread"),
    ERROR(UNKNOWN, "unknown error"),
};

CUresult describe(CUresult code, const char* Error::*field, const char** text) {
    for (const Error& error : errors)
        if (error.code == code) return answer(text, error.*field);
    answer(text, nullptr);
    return CUDA_ERROR_INVALID_VALUE;
}

}  // namespace

API(cuGetErrorName, , 6000, (CUresult code, const char** text)) { return describe(code, &Error::name, text); }
API(cuGetErrorString, , 6000, (CUresult code, const char** text)) {
    return describe(code, &Error::meaning, text);
}
