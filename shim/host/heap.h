// Samples the heap by bytes: one allocation in about every kInterval of them stands for that many. Coarse
// sampling keeps only some of those samples, and each stands for more.
#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <iterator>

#include "shim/ledger.h"
#include "shim/system/arch.h"
#include "shim/system/loader.h"

namespace gputrace::shim {

[[gnu::tls_model("initial-exec")]] inline constinit thread_local int64_t bytes_until_sample = 0;

// How many live samples have each hash, so that `free` can rule nearly every block out with one load.
// Relaxed: the program orders a block's allocation before its release.
inline constinit std::atomic<uint16_t> samples_by_hash[1 << 15]{};
inline constinit std::atomic<bool> has_sampled{};

// Blocks that are close share a cache line.
inline std::atomic<uint16_t>& samples_like(const void* block) {
    const auto address = reinterpret_cast<uintptr_t>(block);
    return samples_by_hash[(address >> 6 ^ address >> 21) % std::size(samples_by_hash)];
}

[[gnu::cold]] void sample_block(const arch::Frame* frame, void* block, size_t size);

[[gnu::always_inline]] inline void count_block(const arch::Frame* frame, void* block, size_t size) {
    if ((bytes_until_sample -= int64_t(size)) < 0) [[unlikely]] {
        if (is_from_loader(frame)) return void(bytes_until_sample += int64_t(size));
        sample_block(frame, block, size);
    }
}

inline bool may_be_sampled(const void* block) {
    return has_sampled.load(std::memory_order_relaxed) &&
           samples_like(block).load(std::memory_order_relaxed) != 0;
}

// Whether this much new host memory is to be recorded. Coarse sampling begins only once a process has taken a
// good deal, so that small programs and short-lived workers never pay for it.
bool is_worth_sampling(uint64_t bytes);

// Around the real call, as in the ledger.
struct Freeing {
    AllocationId sample = AllocationId::none;
    uint32_t generation = 0;  // a child that is forked meanwhile has another ledger
};
Freeing begin_freeing(const void* block);
void end_freeing(const void* block, Freeing freeing, bool succeeded);
void forget_sample(const void* block);

[[gnu::always_inline]] inline void forget_block(const void* block) {
    if (may_be_sampled(block)) [[unlikely]] {
        forget_sample(block);
    }
}

void restart_heap_after_fork();

}  // namespace gputrace::shim
