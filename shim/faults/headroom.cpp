#include "shim/faults/headroom.h"

#include <sched.h>

#include <atomic>

#include "shim/system/clone.h"
#include "shim/system/kernel.h"

namespace gputrace::shim {
namespace {

constexpr size_t kPieceBytes = 512 << 10;

constinit std::atomic<long> pieces[8]{};
constinit std::atomic<bool> is_wanted{};

// Shared mappings never merge, so each piece also stands for one of vm.max_map_count.
void take_pieces() {
    for (std::atomic<long>& piece : pieces) {
        if (piece.load() != 0) continue;
        const long address = kernel::call(SYS_mmap, kernel::place_apart(kPieceBytes), kPieceBytes, PROT_NONE,
                                          MAP_SHARED | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
        if (address < 0) return;
        kernel::call(SYS_madvise, address, kPieceBytes, MADV_DONTDUMP);
        // After mlockall it counts as locked, and then cannot be discarded. A sandbox may forbid munlock.
        if (kernel::call(SYS_madvise, address, kPieceBytes, MADV_DONTNEED) == -EINVAL)
            kernel::call(SYS_munlock, address, kPieceBytes);
        if (const long other = piece.exchange(address)) kernel::call(SYS_munmap, other, kPieceBytes);
    }
}

struct Errand {
    void (*work)(void*);
    void* argument;
    alignas(16) char stack[32 << 10];
};

// The thread's own table of descriptors must be empty: a copy would keep open what the program goes on to
// close.
bool take_empty_table() {
    constexpr long kCloseRange = 436;
    constexpr unsigned kUnshare = 2;
    if (kernel::call(kCloseRange, 0, ~0U, kUnshare) == 0) return true;
    if (kernel::call(SYS_unshare, CLONE_FILES) != 0) return false;
    // It was full, so it has no gaps.
    for (int number = 0; kernel::call(SYS_close, number) != -EBADF;) ++number;
    return true;
}

int run_errand(void* data) {
    if (!take_empty_table()) return 0;
    static_cast<Errand*>(data)->work(static_cast<Errand*>(data)->argument);
    return 0;
}

bool run_in_own_table(void (*work)(void*), void* argument) {
    const kernel::Scratch<Errand> errand;
    if (!errand) return false;
    errand->work = work;
    errand->argument = argument;
    return run_in_clone(run_errand, &*errand, errand->stack,
                        CLONE_FS | CLONE_FILES | CLONE_SIGHAND | CLONE_THREAD) > 0;
}

}  // namespace

void reserve_headroom() {
    if (!is_wanted.load(std::memory_order_relaxed) && !is_wanted.exchange(true)) take_pieces();
}

Headroom::Headroom() : was_reserved_(false) {
    for (std::atomic<long>& piece : pieces) {
        const long address = piece.exchange(0);
        if (address != 0) kernel::call(SYS_munmap, address, kPieceBytes);
        was_reserved_ = was_reserved_ || address != 0;
    }
}

Headroom::~Headroom() {
    if (was_reserved_) take_pieces();
}

void with_spare_descriptors(void (*work)(void*), void* argument) {
    const bool is_full = kernel::Descriptor("/", O_PATH).error() == EMFILE;
    if (!is_full || !run_in_own_table(work, argument)) work(argument);
}

}  // namespace gputrace::shim
