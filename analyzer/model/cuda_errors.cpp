#include "analyzer/model/cuda_errors.h"

#include <fmt/format.h>

#include <algorithm>

namespace gputrace::cuda_errors {
namespace {

constexpr const char* kPinned =
    "Check each allocation's result. Pinned memory cannot be swapped: allocate it once and reuse it.";
constexpr const char* kTooLate =
    "Release CUDA's objects before the device is reset or main returns, not in static destructors.";
constexpr const char* kLaunch =
    "Check the launch's grid, block and shared memory: an empty input makes a grid of zero.";
constexpr const char* kHost =
    "Check that this host gives the job a GPU and a driver that is new enough: run `gputrace doctor`.";
constexpr const char* kArchitecture =
    "Build the kernel for this GPU's architecture, with a toolkit that the driver supports.";
constexpr const char* kNumbering =
    "Devices are numbered from 0 among those in CUDA_VISIBLE_DEVICES: use the local rank, not the global "
    "one.";
constexpr const char* kContext =
    "Each thread needs a current context: call cudaSetDevice or cuCtxSetCurrent in it first.";
constexpr const char* kCapture =
    "Allocate, synchronize and copy to the host outside a capture: warm up with one step before it.";

struct Error {
    int code;
    const char* meaning;
    const char* advice = "";
};

constexpr Error kErrors[] = {
    {1, "an invalid argument"},
    {2, "a lack of memory", kPinned},
    {3, "an uninitialized driver"},
    {4, "a driver that is shutting down", kTooLate},
    {9, "an invalid launch configuration", kLaunch},
    {34, "a stub for a driver", kHost},
    {35, "a driver that is missing or too old", kHost},
    {46, "a device that is busy or unavailable", kHost},
    {98, "an invalid kernel", kArchitecture},
    {100, "no device", kHost},
    {101, "an invalid device number", kNumbering},
    {200, "an invalid kernel image"},
    {201, "no valid context", kContext},
    {209, "no kernel image for this device", kArchitecture},
    {214, "an uncorrectable ECC error"},
    {218, "invalid PTX"},
    {220, "an uncorrectable NVLink error"},
    {222, "PTX that is too new for the driver", kArchitecture},
    {400, "an invalid handle"},
    {700, "an illegal memory address"},
    {701, "a launch that needs too many resources", kLaunch},
    {702, "a launch timeout"},
    {709, "a destroyed context", kTooLate},
    {710, "a device-side assert"},
    {714, "a device stack error"},
    {715, "an illegal instruction"},
    {716, "a misaligned address"},
    {717, "an address in the wrong address space"},
    {718, "an invalid program counter"},
    {719, "a launch failure"},
    {800, "an operation that is not permitted"},
    {802, "a system that is not ready", kHost},
    {803, "a driver whose parts do not match", kHost},
    {900, "an operation that graph capture forbids", kCapture},
    {901, "an invalidated graph capture", kCapture},
    {906, "a use of the legacy stream during graph capture", kCapture},
};

const Error* find(int code) {
    const Error* found = std::ranges::find(kErrors, code, &Error::code);
    return found != std::end(kErrors) ? found : nullptr;
}

}  // namespace

std::string describe(int code) {
    const Error* error = find(code);
    return error != nullptr ? fmt::format("{} (CUDA error {})", error->meaning, code)
                            : fmt::format("CUDA error {}", code);
}

std::string_view advice(int code) {
    const Error* error = find(code);
    return error != nullptr ? error->advice : "";
}

bool means_no_gpu(int code) { return code == 34 || code == 35 || code == 100; }

bool is_about_capture(int code) { return code >= 900 && code <= 906; }

}  // namespace gputrace::cuda_errors
