// What all CUDA hooks have in common: a call is the thread's current wait, and its failure may matter.
//
// The driver's layer is the truth for memory. The runtime's hooks record an acquisition only if no hook
// of the driver's ran inside them.
#pragma once

#include <cuda.h>

#include <type_traits>

#include "interposers/cuda/library_hook.h"
#include "interposers/cuda/queries.h"
#include "shim/cuda_sequence.h"
#include "shim/devices.h"
#include "shim/ledger.h"

namespace gputrace::interposers {

using format::Resource;
using shim::Acquisition;

// Kinds of handle whose values could be equal.
enum Space : uint8_t {
    kPointer,
    kHostPointer,
    kArray,
    kPhysical,
    kTensor,
    kContext,
    kStream,
    kEvent,
    kModule,
    kLibraryHandle,
    kGraph
};

template <class Value>
shim::Handle handle_in(Space space, Value value) {
    if constexpr (std::is_pointer_v<Value>) {
        return {space, address_of(value)};
    } else {
        return {space, uint64_t(value)};
    }
}

// What a call has given. A null `out` is counted.
template <class Value>
shim::Handle handle_at(Space space, const Value* out) {
    if (out == nullptr) shim::count_loss(format::Loss::null_outputs);
    return out == nullptr ? shim::Handle{space, 0} : handle_in(space, *out);
}

// The stream among a call's arguments, or else its event.
inline CUstream stream_in(CUstream stream) { return stream; }
inline CUstream stream_in(CUevent event) { return reinterpret_cast<CUstream>(event); }
inline CUstream stream_in(const CUlaunchConfig* config) {
    return config != nullptr ? config->hStream : nullptr;
}
inline CUstream stream_in(const auto& /*other*/) { return nullptr; }

CUstream stream_of(const LibraryHook& hook, auto... arguments) {
    CUstream stream = nullptr;
    ((stream = stream != nullptr ? stream : stream_in(arguments)), ...);
    return stream == nullptr && hook.has_per_thread_stream ? CU_STREAM_PER_THREAD : stream;
}

enum class Purpose { work, acquiring, releasing };

// A rank that others wait for has spent less of it than they have.
[[gnu::tls_model("initial-exec")]] inline constinit thread_local format::Ticks time_in_cuda = 0;

// A call of this thread has failed, and it has done no work since.
[[gnu::tls_model("initial-exec")]] inline constinit thread_local bool has_failed_last = false;

class CudaCall : public Call {
public:
    GPUTRACE_INLINE explicit CudaCall(LibraryHook& hook, const shim::arch::Frame* frame = GPUTRACE_THIS_FRAME)
        : Call(hook, frame), hook_(hook) {
        yield_to_namesake();
        if (!*this) return;
        acquisitions_before_ = thread().inner_acquisitions;
        failures_before_ = thread().inner_failures;
        if (hook.layer != Layer::driver) return;
        notice_driver();
        place = current_place();
    }

    template <class Forward>
    GPUTRACE_INLINE auto run(uint64_t object, Forward forward) {
        return block({{}, object, 0, {}, WaitKind::device, format::kSeenBusy, place.device}, forward);
    }

    // After a call that succeeded.
    void record(Acquisition acquisition);

    // Zero is success in all of these libraries. `bytes` is what the call asked for.
    void conclude(int result, uint64_t object, Purpose purpose, Resource resource = {}, uint64_t bytes = 0) {
        const bool failed = result != 0 && result != CUDA_ERROR_NOT_READY;
        if (failed && !note_failure(result, purpose, resource, bytes))
            note_failed_call(result, object, purpose);
        if (!failed && has_failed_last) note_going_on(purpose);
        if (purpose == Purpose::acquiring && hook_.layer == Layer::driver) ++thread().inner_acquisitions;
        count_time_in_cuda();
        finish(object,
               {result, failed, is_measured_in_bytes(resource) ? Detail::bytes : Detail::none, bytes});
        shim::add_to_cuda_sequence(thread(), id(), hook_.name, stack(), result);
    }

    void count_time_in_cuda() const {
        if (thread().wait_count == 0) time_in_cuda += elapsed();
    }

    format::FailureRecord failure(format::FailureKind kind, int result) const;

    // Remembers who initialized CUDA, for children that then try to use it.
    void note_initialization() const;

    Place place;

private:
    // False if it is of no FailureKind.
    bool note_failure(int result, Purpose purpose, Resource resource, uint64_t bytes);
    void note_failed_call(int result, uint64_t object, Purpose purpose) const;
    void note_going_on(Purpose purpose) const;

    LibraryHook& hook_;
    uint32_t acquisitions_before_ = 0;
    uint32_t failures_before_ = 0;
};

// A call that can block and changes nothing that is counted.
auto span(auto real, auto... arguments) {
    CudaCall call(real.hook);
    if (!call) return real(arguments...);
    const uint64_t stream = address_of(stream_of(real.hook, arguments...));
    const auto result = call.run(stream, [&] { return real(arguments...); });
    call.conclude(result, stream, Purpose::work);
    return result;
}

// `describe(acquisition, succeeded)` fills in the handle, and corrects what else it knows better.
GPUTRACE_INLINE auto acquire(auto real, Resource resource, uint64_t requested, auto describe,
                             auto... arguments) {
    CudaCall call(real.hook);
    if (!call) return real(arguments...);
    const auto result =
        call.run(address_of(stream_of(real.hook, arguments...)), [&] { return real(arguments...); });
    // A library initializes CUDA, and so chooses its context, inside the call.
    if (real.hook.layer != Layer::driver) call.place = current_place();
    Acquisition acquisition{resource, {}, requested, call.place.device, call.place.context};
    describe(acquisition, result == 0);
    call.place.device = acquisition.device;
    if (result == 0) call.record(acquisition);
    call.conclude(result, acquisition.handle.value, Purpose::acquiring, resource, acquisition.amount);
    return result;
}

// The common case: the first argument receives the handle.
GPUTRACE_INLINE auto acquire_into(auto real, Resource resource, Space space, uint64_t amount, auto* out,
                                  auto... rest) {
    const auto describe = [&](Acquisition& acquired, bool succeeded) {
        if (succeeded) acquired.handle = handle_at(space, out);
    };
    return acquire(real, resource, amount, describe, out, rest...);
}

// The first argument is the handle.
template <Space Kind>
auto release(auto real, auto value, auto... rest) {
    CudaCall call(real.hook);
    if (!call) return real(value, rest...);
    const shim::Handle handle = handle_in(Kind, value);
    const shim::AllocationId allocation = shim::begin_release(handle);
    const format::Ticks began = call.stamp();
    const auto result = call.run(handle.value, [&] { return real(value, rest...); });
    if (!call.has_forked()) shim::end_release(allocation, result == 0, began);
    // cudaFree(0) is the customary way to initialize CUDA.
    call.conclude(result, handle.value, handle.value == 0 ? Purpose::work : Purpose::releasing);
    return result;
}

auto allocate_linear(auto real, auto* out, size_t bytes, auto... rest) {
    return acquire_into(real, Resource::device_memory, kPointer, bytes, out, bytes, rest...);
}

auto allocate_pitched(auto real, auto* out, size_t* pitch, size_t width, size_t height, auto... rest) {
    const auto describe = [&](Acquisition& acquired, bool succeeded) {
        if (succeeded) acquired.handle = handle_at(kPointer, out);
        if (succeeded && pitch != nullptr) acquired.amount = *pitch * height;
    };
    return acquire(real, Resource::device_memory, width * height, describe, out, pitch, width, height,
                   rest...);
}

auto allocate_pinned(auto real, void** out, size_t bytes, auto... rest) {
    return acquire_into(real, Resource::pinned_memory, kHostPointer, bytes, out, bytes, rest...);
}

auto pin(auto real, void* memory, size_t bytes, unsigned flags) {
    const auto describe = [&](Acquisition& acquired, bool) {
        acquired.handle = handle_in(kHostPointer, memory);
    };
    return acquire(real, Resource::pinned_memory, bytes, describe, memory, bytes, flags);
}

auto create_stream(auto real, CUstream* out, auto... rest) {
    return acquire_into(real, Resource::stream, kStream, 1, out, rest...);
}

auto create_event(auto real, CUevent* out, auto... rest) {
    return acquire_into(real, Resource::event, kEvent, 1, out, rest...);
}

}  // namespace gputrace::interposers
