#include "shim/host/mappings.h"

#include <linux/magic.h>
#include <sys/statfs.h>

#include <cstdlib>

#include "shim/containers/address_set.h"
#include "shim/faults/headroom.h"
#include "shim/faults/limits.h"
#include "shim/host/heap.h"
#include "shim/host/quiet_call.h"
#include "shim/system/next_symbol.h"

namespace gputrace::shim {
namespace {

using format::Resource;

constexpr auto kRelaxed = std::memory_order_relaxed;
// Interpreters map and unmap small pieces of stack at any depth. They matter only in large numbers.
constexpr size_t kSmall = 64 << 10;
constexpr int64_t kManySmall = 64;
// The set has a bit for every 4 of its units, which makes that a page.
constexpr uintptr_t kUnit = arch::kPageSize / 4;

// A forked child keeps its parent's, and finds nothing for them in the ledger.
constinit AddressSet beginnings{};
constinit std::atomic<int64_t> small_mappings{};

// The one that serves the program, which may come before the shim or after it.
uintptr_t real_malloc() {
    return reinterpret_cast<uintptr_t>(is_defined_ahead("malloc") ? reinterpret_cast<void*>(&malloc)
                                                                  : next_libc_symbol("malloc"));
}

// What an allocator maps is counted as it is handed out, and is often kept long after.
bool is_allocator(uintptr_t caller) {
    // relaxed: any thread finds the same address.
    static constinit std::atomic<uintptr_t> allocate{};
    if (allocate.load(kRelaxed) == 0) allocate.store(real_malloc(), kRelaxed);
    const Code* code = code_at(caller - 1);
    return code != nullptr && code->module != nullptr &&
           CodeRange{code->module->begin, code->module->end}.contains(allocate.load(kRelaxed));
}

void enter(Resource kind, uintptr_t begin, uint64_t length, format::StackId stack) {
    if (!beginnings.insert(begin / kUnit)) return count_loss(format::Loss::allocations);
    record_allocation({kind, {kMappingSpace, begin}, length}, stack, QuietCall::time());
    if (kind != Resource::mapping) note_memory_growth(length);
}

// Only beginnings are known, so a trimmed end goes unseen. What remains of a mapping is therefore kept only
// if that is the larger part and is still there: it must not pass for a leak.
Forgotten release(uintptr_t begin, uintptr_t end) {
    const QuietCall busy(GPUTRACE_THIS_FRAME);  // a fork from a signal handler must not empty the ledger now
    const AllocationId id = begin_release({kMappingSpace, begin});
    if (id == AllocationId::none) return {};
    const Holding held = holding_of(id);
    if (held.resource != Resource::mapping) note_memory_release(held.amount);
    busy.release(id);
    if (end - begin < held.amount / 2 && kernel::is_mapped(end))
        enter(held.resource, end, held.amount - (end - begin), held.stack);
    return {held.resource, held.stack, held.amount};
}

}  // namespace

Resource kind_of_mapping(int protection, int flags, int file) {
    const bool is_anonymous = (flags & MAP_ANONYMOUS) != 0;
    if ((flags & MAP_SHARED) == 0)
        return is_anonymous && (protection & PROT_WRITE) != 0 ? Resource::mapped_memory : Resource::mapping;
    struct statfs system {};
    struct stat status {};
    // Devices are on a tmpfs too.
    const bool is_memory =
        is_anonymous || (kernel::call(SYS_fstatfs, file, &system) == 0 && system.f_type == TMPFS_MAGIC &&
                         kernel::call(SYS_fstat, file, &status) == 0 && S_ISREG(status.st_mode));
    return is_memory ? Resource::shared_memory : Resource::mapping;
}

void record_mapping(const arch::Frame* frame, Resource kind, uintptr_t begin, size_t length) {
    const bool is_negligible = length <= kSmall && small_mappings.fetch_add(1, kRelaxed) < kManySmall;
    if (kind != Resource::shared_memory && is_negligible) return;
    reserve_headroom();
    const bool is_too_fine = length <= kSmall && settings.heap == HeapSampling::coarse;
    if (kind == Resource::mapped_memory && (is_too_fine || !is_worth_sampling(length))) return;
    const QuietCall call(frame);
    if (!call || (kind != Resource::shared_memory && is_allocator(frame->return_address))) return;
    enter(kind, begin, kernel::whole_pages(length),
          kind == Resource::mapped_memory ? call.memory_site(kind) : capture_stack(call.thread(), frame));
}

Forgotten forget_mappings_in(uintptr_t begin, size_t length) {
    if (length <= kSmall && small_mappings.load(kRelaxed) > 0) small_mappings.fetch_sub(1, kRelaxed);
    const uintptr_t end = begin + kernel::whole_pages(length);
    Forgotten first;
    if (begin % arch::kPageSize != 0 || end <= begin || beginnings.empty() || !is_recording()) return first;
    beginnings.extract(begin / kUnit, end / kUnit, [&](uintptr_t unit) {
        const Forgotten one = release(unit * kUnit, end);
        if (unit * kUnit == begin) first = one;
    });
    return first;
}

Forgotten forget_mapping_at(uintptr_t begin) {
    return is_recording() ? release(begin, UINTPTR_MAX) : Forgotten{};
}

bool trims_a_pool(const arch::Frame* frame, Resource kind) {
    if (kind == Resource::mapping || kind == Resource::shared_memory) return false;
    const QuietCall busy(frame);
    const Code* code = busy ? code_at(frame->return_address - 1) : nullptr;
    return code != nullptr && code->module != nullptr &&
           (code->module->is_interpreter || is_allocator(frame->return_address));
}

}  // namespace gputrace::shim
