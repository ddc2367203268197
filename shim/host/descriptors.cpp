#include "shim/host/descriptors.h"

#include "shim/faults.h"
#include "shim/host/quiet_call.h"

namespace gputrace::shim {
namespace {

constexpr auto kRelaxed = std::memory_order_relaxed;

// Relaxed: each is a whole fact in one word.
constinit std::atomic<uint64_t> latest{};   // its stack, then its number
constinit std::atomic<uint64_t> highest{};  // number that has entered the ledger

bool is_followed() { return is_recording() && !may_be_vfork_child() && !settings.skips(Part::descriptors); }

void enter(uint64_t opened) {
    if (opened == 0) return;
    const uint64_t number = uint32_t(opened);
    for (uint64_t seen = highest.load(kRelaxed);
         seen < number && !highest.compare_exchange_weak(seen, number);) {
    }
    record_allocation({format::Resource::descriptor, {kDescriptorSpace, number}, 1},
                      format::StackId(opened >> 32), QuietCall::time());
}

}  // namespace

void record_descriptor(const arch::Frame* frame, int number) {
    if (!is_followed()) return;
    forget_descriptor(number);
    if (const QuietCall call(frame); call)
        enter(latest.exchange(uint64_t(capture_stack(call.thread(), frame)) << 32 | unsigned(number),
                              kRelaxed));
}

void forget_descriptor(int number) {
    if (!is_followed()) return;
    if (uint64_t opened = latest.load(kRelaxed); int(opened) == number)
        latest.compare_exchange_strong(opened, 0, kRelaxed);
    if (uint64_t(number) > highest.load(kRelaxed)) return;
    const QuietCall busy(GPUTRACE_THIS_FRAME);  // a fork from a signal handler must not empty the ledger now
    if (const AllocationId id = begin_release({kDescriptorSpace, uint64_t(number)}); id != AllocationId::none)
        busy.release(id);
}

void forget_descriptors(unsigned first, unsigned last) {
    if (!is_followed()) return;
    const uint64_t end =
        std::min<uint64_t>(last, std::max<uint64_t>(highest.load(kRelaxed), uint32_t(latest.load(kRelaxed))));
    for (uint64_t number = std::max<unsigned>(first, kFirstFollowedDescriptor); number <= end; ++number)
        forget_descriptor(int(number));
}

void settle_descriptors() {
    if (latest.load(kRelaxed) == 0) return;
    const QuietCall busy(GPUTRACE_THIS_FRAME);  // as above
    enter(latest.exchange(0, kRelaxed));
}

void restart_descriptors_after_fork() {
    latest.store(0);
    highest.store(0);
}

}  // namespace gputrace::shim
