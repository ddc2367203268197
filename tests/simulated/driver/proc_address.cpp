// cuGetProcAddress, in both forms.
#include <cstring>
#include <utility>

#include "tests/simulated/driver/call.h"

using namespace simulated;

namespace {

constinit const Variant* variants = nullptr;

// The newest variant that `version` knows. One for the wanted default stream beats one for the other.
CUdriverProcAddressQueryResult look_up(const char* name, int version, cuuint64_t flags, void** function) {
    bool per_thread = flags & CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM;
    auto rank = [](const Variant* variant) { return std::pair(variant->per_thread, variant->since); };
    const Variant* best = nullptr;
    bool known = false;
    for (const Variant* variant = variants; variant; variant = variant->next) {
        if (strcmp(variant->name, name) != 0) continue;
        known = true;
        if (variant->since > version || (variant->per_thread && !per_thread)) continue;
        if (!best || rank(variant) > rank(best)) best = variant;
    }
    *function = best ? best->function : nullptr;
    if (best) return CU_GET_PROC_ADDRESS_SUCCESS;
    return known ? CU_GET_PROC_ADDRESS_VERSION_NOT_SUFFICIENT : CU_GET_PROC_ADDRESS_SYMBOL_NOT_FOUND;
}

bool is_valid(const char* name, void** function, int version, cuuint64_t flags) {
    return name && function && version <= driver_version &&
           flags <= CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM;
}

}  // namespace

Variant::Variant(const char* public_name, int first_version, bool is_per_thread, void* address)
    : name(public_name),
      since(first_version),
      per_thread(is_per_thread),
      function(address),
      next(std::exchange(variants, this)) {}

API(cuGetProcAddress, , 11030, (const char* name, void** function, int version, cuuint64_t flags)) {
    if (!is_valid(name, function, version, flags)) return CUDA_ERROR_INVALID_VALUE;
    look_up(name, version, flags, function);
    return *function ? CUDA_SUCCESS : CUDA_ERROR_NOT_FOUND;
}

API(cuGetProcAddress, _v2, 12000,
    (const char* name, void** function, int version, cuuint64_t flags,
     CUdriverProcAddressQueryResult* status)) {
    if (!is_valid(name, function, version, flags)) return CUDA_ERROR_INVALID_VALUE;
    answer(status, look_up(name, version, flags, function));
    return CUDA_SUCCESS;
}
