#include "shim/faults/throws.h"

#include <algorithm>
#include <iterator>
#include <utility>

#include "shim/containers/hash_index.h"
#include "shim/faults/crash.h"
#include "shim/faults/stack_allowance.h"
#include "shim/host/quiet_call.h"

namespace gputrace::shim {
namespace {

constexpr auto kRelaxed = std::memory_order_relaxed;

// What libstdc++ puts ahead of the thrown object, as the Itanium C++ ABI lays it out.
struct alignas(16) Header {
    int32_t references;
    uint64_t type_and_links[6];
    int32_t handlers;
    uint64_t for_the_personality[4];
    uint64_t vendor;
    uint64_t for_the_unwinder[2];
    uint64_t handler_s_frame;

    // Rather than freed, caught and kept, or only made.
    bool is_in_flight() const {
        constexpr uint64_t kGnuCpp = 0x474e5543432b2b00;
        return vendor == kGnuCpp && references > 0 && references < 1024 && handlers == 0 &&
               handler_s_frame != 0;
    }
};
static_assert(sizeof(Header) == 128);

// Each word has the upper half of the block's hash, so that two writers cannot make a third throw. Relaxed:
// the program orders a throw before any use of its exception.
struct Throw {
    std::atomic<uint64_t> stack;
    std::atomic<uint64_t> tid;
};
constexpr uint64_t kTag = ~uint64_t{UINT32_MAX};

// The latest blocks to have had a stack, in turn. One that is used again keeps its slot while that is in the
// newer half, so each throw outlasts 256 others.
constinit Throw throws[512]{};
constinit std::atomic<uint64_t> slots_taken{};
constinit StackAllowance<2048> allowance{};
[[gnu::tls_model("initial-exec")]] constinit thread_local const Header* own_latest = nullptr;

uint64_t tag_of(const void* block) { return hash_of(reinterpret_cast<uintptr_t>(block)) & kTag; }

Throw* slot_with(uint64_t tag) {
    Throw* const end = throws + std::min<uint64_t>(slots_taken.load(kRelaxed), std::size(throws));
    Throw* const found =
        std::find_if(throws, end, [&](const Throw& slot) { return (slot.tid.load(kRelaxed) & kTag) == tag; });
    return found != end ? found : nullptr;
}

bool is_in_older_half(const Throw& slot) {
    return (slots_taken.load(kRelaxed) - 1 - uint64_t(&slot - throws)) % std::size(throws) >=
           std::size(throws) / 2;
}

// Bindings throw all the time, and hand their exceptions to Python.
bool runs_python(const Thread& thread) { return thread.holds_gil || thread.paused_frames != 0; }

// A fiber's stack is walked afresh each time. So is any deeper one than the thread has had, but only once.
bool is_too_dear(const Thread& thread, const arch::Frame* frame) {
    constexpr uint32_t kMostWalks = 1024;
    [[gnu::tls_model("initial-exec")]] static constinit thread_local uint32_t walks = 0;
    if (thread.stacks.covers(reinterpret_cast<uintptr_t>(frame))) return false;
    walks = std::min(walks, kMostWalks) + 1;
    return walks > kMostWalks;
}

}  // namespace

void note_throw(const arch::Frame* frame, const void* block) {
    const uint64_t tag = tag_of(block);
    Throw* slot = slot_with(tag);
    own_latest = static_cast<const Header*>(block);
    // First, since an earlier exception may have had this block.
    if (slot != nullptr) slot->stack.store(0, kRelaxed);
    if (!allowance.has_room() || !notes_for_crashes()) return;
    const QuietCall call(frame);
    if (!call || runs_python(call.thread()) || is_too_dear(call.thread(), frame)) return;
    const format::StackId stack = allowance.count(call.thread().stacks.capture(frame));
    if (slot != nullptr && is_in_older_half(*slot)) std::exchange(slot, nullptr)->tid.store(0, kRelaxed);
    if (slot == nullptr) slot = &throws[slots_taken.fetch_add(1, kRelaxed) % std::size(throws)];
    slot->tid.store(tag | uint32_t(call.thread().tid), kRelaxed);
    slot->stack.store(tag | uint32_t(stack), kRelaxed);
}

void describe_throw(const void* allocator, const void* object, format::CrashRecord& record) {
    if (reinterpret_cast<uintptr_t>(allocator) != exception_allocator.load(kRelaxed)) return;
    const Header* block = object != nullptr ? static_cast<const Header*>(object) - 1 : own_latest;
    if (block == nullptr || (object == nullptr && !block->is_in_flight())) return;
    const uint64_t tag = tag_of(block);
    const Throw* slot = slot_with(tag);
    if (slot == nullptr) return;
    const uint64_t stack = slot->stack.load(kRelaxed);
    const uint64_t tid = slot->tid.load(kRelaxed);
    if ((stack & kTag) != tag || (tid & kTag) != tag) return;
    record.throwing_tid = int32_t(tid);
    commit(record.throw_stack, format::StackId(uint32_t(stack)));
}

}  // namespace gputrace::shim
