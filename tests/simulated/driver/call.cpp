#include "tests/simulated/driver/call.h"

#include <pthread.h>

#include "tests/simulated/driver/settings.h"
#include "tests/simulated/spin_lock.h"

using namespace simulated;

namespace {

SpinLock lock;
enum class Stage : uint8_t { loaded, initialized, forked } stage;

// The errors after which cuda.h says that a context is lost.
bool sticks(CUresult error) {
    return error == CUDA_ERROR_ECC_UNCORRECTABLE || error == CUDA_ERROR_ILLEGAL_ADDRESS ||
           error == CUDA_ERROR_LAUNCH_TIMEOUT || error == CUDA_ERROR_ASSERT ||
           (error >= CUDA_ERROR_HARDWARE_STACK_ERROR && error <= CUDA_ERROR_LAUNCH_FAILED);
}

CUresult admit(Needs needs, CUresult injected) {
    if (stage == Stage::forked) return CUDA_ERROR_NOT_INITIALIZED;
    if (needs == Needs::nothing) return injected;
    if (stage == Stage::loaded) return CUDA_ERROR_NOT_INITIALIZED;
    if (needs == Needs::init && !injected) return CUDA_SUCCESS;

    CUcontext context = this_thread.current();
    bool active = driver.contexts.contains(context);
    if (active && !context->sticky_error && sticks(injected)) context->sticky_error = injected;
    if (injected) return injected;
    if (this_thread.runs_callbacks) return CUDA_ERROR_NOT_PERMITTED;
    if (!active) return context ? CUDA_ERROR_CONTEXT_IS_DESTROYED : CUDA_ERROR_INVALID_CONTEXT;
    return context->sticky_error;
}

void after_fork_in_child() {
    stage = Stage::forked;
    lock.unlock();  // its holder, if any, stayed in the parent
}

}  // namespace

Call::Call(const char* symbol, Needs needs) {
    CUresult injected = inject_faults(symbol);
    lock.lock();
    refusal = admit(needs, injected);
    context = this_thread.current();
}

Call::~Call() { lock.unlock(); }

void Call::await(const Backlog& backlog) {
    if (backlog.is_done()) return;
    // NOLINTNEXTLINE(performance-unnecessary-copy-initialization): it can change once the lock is let go
    const Backlog so_far = backlog;
    lock.unlock();
    so_far.await();
    lock.lock();
}

API(cuInit, , 2000, (unsigned flags)) {
    ENTER(nothing);
    if (flags) return CUDA_ERROR_INVALID_VALUE;
    if (stage == Stage::initialized) return CUDA_SUCCESS;
    std::vector<int> cards = visible_cards();
    if (cards.empty()) return CUDA_ERROR_NO_DEVICE;

    driver.devices.resize(cards.size());
    for (CUdevice ordinal = 0; is_device(ordinal); ordinal++) {
        Device& device = driver.devices[ordinal];
        device.card = cards[ordinal];
        device.primary.device = device.default_pool.device = ordinal;
        device.current_pool = &device.default_pool;
        driver.pools.insert(device.current_pool);
    }
    pthread_atfork(nullptr, nullptr, after_fork_in_child);
    stage = Stage::initialized;
    return CUDA_SUCCESS;
}

API(cuDriverGetVersion, , 2020, (int* version)) { return answer(version, driver_version); }
