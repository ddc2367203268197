#include "shim/faults/signal_stacks.h"

#include <algorithm>

#include "shim/containers/pool.h"

namespace gputrace::shim {
namespace {

// The program's SA_ONSTACK handlers run here too, where they would have had the thread's whole stack.
constexpr size_t kStackBytes = 256 << 10;
// A guard page under each would double a thread's share of vm.max_map_count.
constexpr uint32_t kPerBlock = 4;
constexpr size_t kBlockBytes = arch::kPageSize + kPerBlock * kStackBytes;

constinit Pool<std::atomic<char*>, 1 << 15> blocks{};
[[gnu::tls_model("initial-exec")]] constinit thread_local char* own_stack = nullptr;

// An overflow's stack is not worth the address space that the program needs for itself.
bool is_affordable(uint64_t block_count) {
    constexpr uint64_t kShare = 64;
    return block_count * kBlockBytes <=
           std::min(kernel::limit_of(RLIMIT_AS), kernel::limit_of(RLIMIT_DATA)) / kShare;
}

char* stack_for(uint32_t index) {
    std::atomic<char*>* slot = blocks.ensure(index / kPerBlock);
    if (slot == nullptr) return nullptr;
    const bool is_new = slot->load() == nullptr;
    if (is_new && index >= kPerBlock && !is_affordable(index / kPerBlock + 1)) return nullptr;
    char* block = allocate_once(*slot, kBlockBytes);
    if (block == nullptr) return nullptr;
    if (is_new) kernel::call(SYS_mprotect, block, arch::kPageSize, PROT_NONE);
    return block + arch::kPageSize + index % kPerBlock * kStackBytes;
}

void use_own_stack() {
    const stack_t ours{own_stack, 0, kStackBytes};
    stack_t current{};
    if (kernel::call(SYS_sigaltstack, 0, &current) == 0 && (current.ss_flags & SS_DISABLE) != 0)
        kernel::call(SYS_sigaltstack, &ours, 0);
}

}  // namespace

void give_signal_stack(uint32_t index) {
    own_stack = stack_for(index);
    if (own_stack != nullptr) use_own_stack();
}

void after_sigaltstack(const stack_t* given, stack_t* previous) {
    if (own_stack == nullptr) return;
    if (given != nullptr) use_own_stack();
    if (previous != nullptr && previous->ss_sp == own_stack) *previous = {nullptr, SS_DISABLE, 0};
}

size_t room_on_signal_stack() {
    stack_t current{};
    if (kernel::call(SYS_sigaltstack, 0, &current) != 0 || (current.ss_flags & SS_ONSTACK) == 0)
        return SIZE_MAX;
    return reinterpret_cast<uintptr_t>(__builtin_frame_address(0)) -
           reinterpret_cast<uintptr_t>(current.ss_sp);
}

}  // namespace gputrace::shim
