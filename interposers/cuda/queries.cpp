#include "interposers/cuda/queries.h"

#include <cudaTypedefs.h>

#include "interposers/hook.h"
#include "shim/containers/handle_map.h"
#include "shim/devices.h"
#include "shim/kept_symbol.h"
#include "shim/monitor.h"
#include "shim/stacks/modules.h"

namespace gputrace::interposers {
namespace {

constexpr auto kRelaxed = std::memory_order_relaxed;

constinit std::atomic<bool> has_driver{};
constinit shim::HandleMap<int16_t, 1 << 16> device_by_context{};
constinit std::atomic<uint64_t> primary_contexts[shim::kMostDevices]{};
// A stub can answer its first question by calling hooked functions.
[[gnu::tls_model("initial-exec")]] constinit thread_local bool is_asking = false;

template <class Function>
struct Query {
    const char* symbol;
    shim::KeptSymbol found{};
    // One more than shim::library_closings, when the driver last lacked it.
    std::atomic<uint32_t> missed_at{};

    // The driver's own. A tool that wraps it may be in the middle of setting itself up, under a lock.
    void* address() const {
        const std::optional<void*> own =
            shim::symbol_of_library("libcuda.so.1", symbol, shim::is_forked_child());
        return own ? *own : shim::library_symbol(symbol, nullptr, 0, shim::is_forked_child());
    }

    Function current() {
        const auto search = [&]() -> void* {
            const uint32_t epoch = shim::library_closings.load() + 1;
            const uint32_t missed = missed_at.load(kRelaxed);
            if (missed == epoch || (missed != 0 && shim::is_unloading())) return nullptr;
            void* function = address();
            missed_at.store(function == nullptr ? epoch : 0, kRelaxed);
            return function;
        };
        return reinterpret_cast<Function>(found.get(0, search));
    }

    // False, and counted, if the driver lacks the function.
    bool operator()(auto... arguments) {
        if (is_asking) return false;
        const Function function = current();
        if (function == nullptr) shim::count_loss(format::Loss::cuda_queries);
        return function != nullptr &&
               outside_recorder([&] { return function(arguments...); }) == CUDA_SUCCESS;
    }

    // The driver takes locks, and those must be recorded like any others.
    static CUresult outside_recorder(auto ask) {
        const int error = errno;
        shim::Thread* thread = shim::current_thread;
        const shim::arch::Frame* frame = thread != nullptr ? std::exchange(thread->busy, nullptr) : nullptr;
        is_asking = true;
        const CUresult result = ask();
        is_asking = false;
        if (thread != nullptr) thread->busy = frame;
        errno = error;
        return result;
    }
};

constinit Query<PFN_cuCtxGetCurrent_v4000> ask_context{"cuCtxGetCurrent"};
constinit Query<PFN_cuCtxGetDevice_v2000> ask_device{"cuCtxGetDevice"};
constinit Query<PFN_cuStreamIsCapturing_v10000> ask_capturing{"cuStreamIsCapturing"};
// The first form gives the whole card's UUID for a MIG slice.
constinit Query<PFN_cuDeviceGetUuid_v11040> ask_uuid{"cuDeviceGetUuid_v2"};
constinit Query<PFN_cuDeviceGetUuid_v11040> ask_card_uuid{"cuDeviceGetUuid"};
constinit Query<PFN_cuDeviceGetName_v2000> ask_name{"cuDeviceGetName"};
constinit Query<PFN_cuDeviceTotalMem_v3020> ask_capacity{"cuDeviceTotalMem_v2"};
constinit Query<PFN_cuDeviceGetAttribute_v2000> ask_attribute{"cuDeviceGetAttribute"};

void ask_architecture(int16_t device) {
    auto& architectures = shim::file_header().architectures;
    int major = 0;
    int minor = 0;
    if (device >= 0 && size_t(device) < std::size(architectures) && ask_attribute.address() != nullptr &&
        ask_attribute(&major, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, device) &&
        ask_attribute(&minor, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, device)) {
        shim::commit(architectures[device], uint16_t(major * 10 + minor));
    }
}

void ask_identity(format::DeviceRecord& record) {
    if (!has_driver.load(kRelaxed)) return;
    auto* uuid = reinterpret_cast<CUuuid*>(record.uuid);
    const bool has_slices = ask_uuid.address() != nullptr;
    (has_slices ? ask_uuid : ask_card_uuid)(uuid, record.device);
    ask_name(record.name, int(sizeof record.name), record.device);
    ask_capacity(&record.capacity, record.device);
    ask_architecture(record.device);
}

}  // namespace

void notice_driver() {
    if (has_driver.load(kRelaxed)) return;
    has_driver.store(true, kRelaxed);
    shim::commit(shim::file_header().uses_cuda, 1);
    shim::want_monitor();
}

Place current_place() {
    CUcontext context = nullptr;
    if (!has_driver.load(kRelaxed) || !ask_context(&context) || context == nullptr) return {};
    if (const int16_t* known = device_by_context.find(address_of(context)))
        return {address_of(context), *known};
    CUdevice device = 0;
    if (!ask_device(&device)) return {address_of(context), format::kUnknownDevice};
    remember_context(address_of(context), int16_t(device), primary_context(int16_t(device)) == 0);
    return {address_of(context), int16_t(device)};
}

bool is_capturing(CUstream stream) {
    CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
    // The legacy stream cannot be captured, and asking about it fails while another is.
    return stream != nullptr && stream != CU_STREAM_LEGACY && ask_capturing(stream, &status) &&
           status != CU_STREAM_CAPTURE_STATUS_NONE;
}

format::DeviceRecord* describe_device(int16_t device) { return shim::device_record(device, ask_identity); }

void remember_context(uint64_t context, int16_t device, bool is_primary) {
    const int16_t* known = device_by_context.find(context);
    if (known != nullptr && *known != device) device_by_context.erase(context);
    device_by_context.find_or_insert(context, device);
    if (is_primary && device >= 0 && device < shim::kMostDevices)
        primary_contexts[device].store(context, kRelaxed);
}

void forget_context(uint64_t context) { device_by_context.erase(context); }

uint64_t primary_context(int16_t device) {
    return device >= 0 && device < shim::kMostDevices ? primary_contexts[device].load(kRelaxed) : 0;
}

}  // namespace gputrace::interposers
