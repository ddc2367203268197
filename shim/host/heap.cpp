#include "shim/host/heap.h"

#include "shim/containers/hash_index.h"
#include "shim/faults/headroom.h"
#include "shim/faults/limits.h"
#include "shim/host/quiet_call.h"
#include "shim/settings.h"

namespace gputrace::shim {
namespace {

constexpr auto kRelaxed = std::memory_order_relaxed;
constexpr int64_t kInterval = 256 << 10;
// More than any interval, so such a block always comes to sample_block. It stands for itself alone.
constexpr size_t kAlwaysSampled = 2 * kInterval;
constexpr uint64_t kCoarseInterval = 4 << 20;
constexpr int64_t kBeforeCoarse = 32 << 20;

// A small program is spared its first stack, which costs more than all of its allocations.
constinit std::atomic<int64_t> bytes_to_spare{2 << 20};
constinit std::atomic<int64_t> bytes_before_coarse{kBeforeCoarse};
[[gnu::tls_model("initial-exec")]] constinit thread_local uint64_t random_state = 0;

// A sample of small blocks enters the ledger only if it outlives the next few. Most do not, and an import
// alone would otherwise make thousands of sites. Coarse ones are far apart, and each that waits is missing
// from its site's amount, so there it need only outlive the next.
struct Young {
    std::atomic<void*> block;  // whoever takes it out has the sample
    std::atomic<format::StackId> stack;
    std::atomic<uint64_t> bytes;
};
constinit Young young[8]{};
constinit std::atomic<uint32_t> turn{};

uint64_t next_random() { return random_state = hash_of(random_state, arch::cycles()) | 1; }

// Intervals vary, so that they cannot fall in step with a loop.
uint64_t bytes_represented(size_t size) {
    // A thread starts part of the way through one: many short threads must add up correctly too.
    if (random_state == 0) bytes_until_sample += int64_t(next_random() % kInterval);
    if (size >= kAlwaysSampled) {
        bytes_until_sample += int64_t(size);
        return size;
    }
    uint64_t bytes = 0;
    for (; bytes_until_sample < 0; bytes += kInterval)
        bytes_until_sample += kInterval / 2 + int64_t(next_random() % kInterval);
    const bool is_spared =
        bytes_to_spare.load(kRelaxed) > 0 && bytes_to_spare.fetch_sub(int64_t(bytes), kRelaxed) > 0;
    return is_spared ? 0 : bytes;
}

// What a sample stands for under the settings, or 0 if it is dropped. On average that is `bytes`.
uint64_t thinned(uint64_t bytes) {
    if (!is_worth_sampling(bytes)) return 0;
    if (settings.heap == HeapSampling::fine || bytes >= kCoarseInterval) return bytes;
    return next_random() % kCoarseInterval < bytes ? kCoarseInterval : 0;
}

Handle handle_of(const void* block) { return {kHeapSpace, reinterpret_cast<uintptr_t>(block)}; }

void enter(void* block, uint64_t bytes, format::StackId stack) {
    record_allocation({format::Resource::host_memory, handle_of(block), bytes}, stack, QuietCall::time());
    note_memory_growth(bytes);
}

void enter_later(void* block, uint64_t bytes, format::StackId stack) {
    Young& slot =
        young[settings.heap == HeapSampling::coarse ? 0 : turn.fetch_add(1, kRelaxed) % std::size(young)];
    const uint64_t older_bytes = slot.bytes.exchange(bytes, kRelaxed);
    const format::StackId older_stack = slot.stack.exchange(stack, kRelaxed);
    void* older = slot.block.exchange(block);
    older != nullptr ? enter(older, older_bytes, older_stack) : count_host_step();
}

bool forget_if_young(const void* block) {
    for (Young& slot : young) {
        void* held = slot.block.load(kRelaxed);
        if (held != block || !slot.block.compare_exchange_strong(held, nullptr)) continue;
        samples_like(block).fetch_sub(1, kRelaxed);
        return true;
    }
    return false;
}

}  // namespace

bool is_worth_sampling(uint64_t bytes) {
    if (settings.heap != HeapSampling::coarse) return settings.heap == HeapSampling::fine;
    return bytes_before_coarse.load(kRelaxed) <= 0 ||
           bytes_before_coarse.fetch_sub(int64_t(bytes), kRelaxed) < int64_t(bytes);
}

void sample_block(const arch::Frame* frame, void* block, size_t size) {
    // First, since a strict sandbox forbids even reading the cycle counter.
    if (!is_recording()) return void(bytes_until_sample = kInterval);
    const uint64_t represented = bytes_represented(size);
    if (represented == 0 || settings.skips(Part::memory)) return;
    reserve_headroom();
    const uint64_t bytes = thinned(represented);
    if (bytes == 0) return;
    const QuietCall call(frame);
    if (!call) return;
    // It can have been freed by a function of the allocator's own.
    forget_block(block);
    if (!has_sampled.load(kRelaxed)) has_sampled.store(true, kRelaxed);
    samples_like(block).fetch_add(1, kRelaxed);
    const bool stands_for_itself = size >= kAlwaysSampled && bytes == size;
    (stands_for_itself ? enter : enter_later)(block, bytes, call.memory_site(format::Resource::host_memory));
}

// Each half counts as the recorder's own code: a fork from a signal handler must not empty the ledger then.
Freeing begin_freeing(const void* block) {
    const QuietCall busy(GPUTRACE_THIS_FRAME);
    if (block == nullptr || !is_recording() || forget_if_young(block)) return {};
    return {begin_release(handle_of(block)), fork_generation};
}

void end_freeing(const void* block, Freeing freeing, bool succeeded) {
    if (freeing.sample == AllocationId::none) return;
    const QuietCall busy(GPUTRACE_THIS_FRAME);
    if (freeing.generation != fork_generation) return;
    if (!succeeded) return end_release(freeing.sample, false, now());
    samples_like(block).fetch_sub(1, kRelaxed);
    note_memory_release(holding_of(freeing.sample).amount);
    busy.release(freeing.sample);
}

void forget_sample(const void* block) { end_freeing(block, begin_freeing(block), true); }

void restart_heap_after_fork() {
    bytes_before_coarse.store(kBeforeCoarse, kRelaxed);
    if (!has_sampled.exchange(false)) return;
    for (Young& slot : young) slot.block.store(nullptr, kRelaxed);
    for (std::atomic<uint16_t>& count : samples_by_hash) {
        if (count.load(kRelaxed) != 0) count.store(0, kRelaxed);
    }
}

}  // namespace gputrace::shim
