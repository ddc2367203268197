#include "interposers/cuda/cuda_call.h"

#include <cublas_v2.h>

#include <algorithm>
#include <array>
#include <cstring>

#include "shim/failed_calls.h"

namespace gputrace::interposers {
namespace {

// The runtime has had the driver's numbers since CUDA 10.1.
constexpr int kStickyErrors[] = {
    CUDA_ERROR_ECC_UNCORRECTABLE,
    CUDA_ERROR_NVLINK_UNCORRECTABLE,
    CUDA_ERROR_ILLEGAL_ADDRESS,
    CUDA_ERROR_LAUNCH_TIMEOUT,
    CUDA_ERROR_ASSERT,
    CUDA_ERROR_HARDWARE_STACK_ERROR,
    CUDA_ERROR_ILLEGAL_INSTRUCTION,
    CUDA_ERROR_MISALIGNED_ADDRESS,
    CUDA_ERROR_INVALID_ADDRESS_SPACE,
    CUDA_ERROR_INVALID_PC,
    CUDA_ERROR_LAUNCH_FAILED,
};

// Written once, by the thread that wins `is_claimed`, and read only in forked children.
struct Initializer {
    std::atomic<bool> is_claimed;
    format::StackId stack;
    int32_t pid;
    int32_t tid;
    uint32_t generation;
};
constinit Initializer initializer{};

}  // namespace

void CudaCall::record(Acquisition acquisition) {
    const bool is_counted_inside =
        hook_.layer == Layer::runtime && thread().inner_acquisitions != acquisitions_before_;
    if (acquisition.handle.value == 0 || is_counted_inside) return;
    describe_device(acquisition.device);
    const format::StackId first_try =
        acquisition.resource == Resource::device_memory
            ? shim::note_success(acquisition.device, thread().serial, acquisition.amount)
            : format::StackId::none;
    shim::record_allocation(acquisition, first_try != format::StackId::none ? first_try : stack(), time());
}

format::FailureRecord CudaCall::failure(format::FailureKind kind, int result) const {
    format::FailureRecord failure{};
    failure.kind = kind;
    failure.device = place.device;
    failure.call = id();
    failure.result = result;
    failure.tid = thread().tid;
    failure.thread = thread().serial;
    failure.stack = stack();
    failure.time = time();
    return failure;
}

void CudaCall::note_initialization() const {
    if (initializer.is_claimed.exchange(true)) return;
    initializer.stack = stack();
    initializer.pid = shim::file_header().pid;
    initializer.tid = thread().tid;
    initializer.generation = shim::fork_generation;
}

bool CudaCall::note_failure(int result, Purpose purpose, Resource resource, uint64_t bytes) {
    // If a call inside this one failed, that is the failure to tell.
    const bool is_innermost = thread().inner_failures == failures_before_;
    const bool is_library = hook_.layer == Layer::library;
    const bool is_cublas = resource == Resource::cublas_handle || resource == Resource::cublaslt_handle;
    const bool lacks_memory = is_library
                                  ? is_cublas && result == CUBLAS_STATUS_ALLOC_FAILED
                                  : result == CUDA_ERROR_OUT_OF_MEMORY && resource != Resource::pinned_memory;
    const bool is_inherited = initializer.generation != 0 && initializer.generation != shim::fork_generation;
    if (lacks_memory && is_innermost) {
        ++thread().inner_failures;
        describe_device(place.device);
        format::FailureRecord record = failure(format::FailureKind::out_of_memory, result);
        record.requested = resource == Resource::device_memory ? bytes : 0;
        shim::record_failure(record);
    } else if (!is_library && std::ranges::count(kStickyErrors, result) != 0) {
        describe_device(place.device);
        shim::record_sticky_error(failure(format::FailureKind::sticky_error, result), place.context);
    } else if (!is_library && result == CUDA_ERROR_NOT_INITIALIZED && is_inherited &&
               purpose != Purpose::releasing) {
        // Releases do not count: a child's exit handlers try to free what the parent made.
        format::FailureRecord record = failure(format::FailureKind::after_fork, result);
        record.origin_stack = initializer.stack;
        record.origin_pid = initializer.pid;
        record.origin_tid = initializer.tid;
        shim::record_failure(record);
    } else {
        return !is_innermost;
    }
    return true;
}

void CudaCall::note_failed_call(int result, uint64_t object, Purpose purpose) const {
    if (shim::is_inside_cuda_call(thread())) return;
    const int flags = (purpose == Purpose::acquiring ? format::kAcquiring : 0) |
                      (purpose == Purpose::releasing ? format::kReleasing : 0) |
                      (hook_.layer == Layer::library ? format::kOfLibrary : 0);
    if (shim::record_failed_call({time(), object, 1, stack(), result, thread().tid, id(), uint16_t(flags)}))
        has_failed_last = true;
}

// On its way out after an error, a program frees, synchronizes and resets, perhaps on each device.
void CudaCall::note_going_on(Purpose purpose) const {
    const auto is_named = [&](const char* word) { return std::strstr(hook_.name, word) != nullptr; };
    if (purpose == Purpose::releasing || shim::is_inside_cuda_call(thread()) ||
        std::ranges::any_of(std::array{"Free", "Reset", "SetDevice", "Synchronize"}, is_named))
        return;
    has_failed_last = !shim::note_going_on(thread().tid);
}

}  // namespace gputrace::interposers
