// Notices mappings being made, and memory going away, and with it the locks inside: std::mutex is never
// initialized or destroyed by a call. These hooks log no events.
#include <dlfcn.h>
#include <link.h>
#include <sys/mman.h>
#include <sys/shm.h>

#include <cstdarg>
#include <cstdlib>
#include <cstring>

#include "interposers/blocks.h"
#include "interposers/hook.h"
#include "interposers/python/frames.h"
#include "shim/faults/crash.h"
#include "shim/faults/refusals.h"
#include "shim/host/heap.h"
#include "shim/host/mappings.h"
#include "shim/locks/known_locks.h"
#include "shim/stacks/modules.h"
#include "shim/system/address_map.h"
#include "shim/system/kernel.h"

namespace gputrace::interposers {
namespace {

bool may_hold_locks() {
    return shim::current_thread != nullptr && shim::current_thread->holds.may_hold_any();
}

void forget_range(uintptr_t begin, uintptr_t end) {
    if (end <= begin || !shim::is_recording()) return;
    shim::forget_locks(begin, end);
    // An object can be freed with its mutex locked. A shared lock stays locked for other processes.
    if (!may_hold_locks() || shim::current_thread->busy != nullptr) return;
    if (shim::Thread* thread = shim::enter_recorder(GPUTRACE_THIS_FRAME)) {
        thread->holds.drop_within(begin, end,
                                  [](const format::LockUse& held) { return !is_shared(held.id); });
        shim::leave_recorder(*thread);
    }
}

template <class Function>
[[gnu::noinline]] void free_with_care(Hook<Function>& hook, void* block) {
    if (block != nullptr && (may_hold_locks() || shim::knows_any_lock()))
        forget_range(address_of(block), address_of(block) + block_size_function()(block));
    note_freed(hook, address_of(block), address_of(block) + size_if_mapped(block));
    shim::forget_block(block);
    hook(block);
}

template <class Function>
GPUTRACE_INLINE void free_block(Hook<Function>& hook, void* block) {
    const auto real = hook.found.load(std::memory_order_relaxed);
    const auto leaves_nothing = [&] {
        const BlockSize size = block_size.load(std::memory_order_relaxed);
        if (size != size_of_glibc_block) return size != nullptr && !shim::knows_any_lock();
        return !is_mapped_glibc_block(block) &&
               !shim::known_addresses.may_have_any(address_of(block),
                                                   address_of(block) + size_of_glibc_block(block));
    };
    const bool is_plain =
        real != nullptr &&
        (block == nullptr || (!may_hold_locks() && !shim::may_be_sampled(block) && leaves_nothing()));
    if (is_plain) return real(block);
    shim::is_from_loader(GPUTRACE_THIS_FRAME) ? hook(block) : free_with_care(hook, block);
}

// False if there is nothing more to record.
GPUTRACE_INLINE bool was_mapped(const shim::CallName& name, void* address, size_t length) {
    if (shim::settings.skips(name.part) || !shim::is_recording()) return false;
    if (address != MAP_FAILED) return true;
    shim::note_refusal(GPUTRACE_THIS_FRAME, {name.name, format::Request::memory, errno, length});
    return false;
}

// A mapping that the program has placed is not recorded. It changes part of a reservation, which has been
// counted; or it begins to fill a range that was found free, where the recorder's own memory would land next.
template <class Function>
GPUTRACE_INLINE void* map(Hook<Function>& hook, void* hint, size_t length, int protection, int flags,
                          int file, off_t offset) {
    void* address = hook(hint, length, protection, flags, file, offset);
    if (was_mapped(hook, address, length) && address != hint) {
        shim::record_mapping(GPUTRACE_THIS_FRAME, shim::kind_of_mapping(protection, flags, file),
                             address_of(address), length);
    }
    return address;
}

template <class Function>
GPUTRACE_INLINE void* attach_segment(Hook<Function>& hook, int segment, const void* hint, int flags) {
    void* address = hook(segment, hint, flags);
    shmid_ds status{};
    if (was_mapped(hook, address, 0) && hint == nullptr &&
        shim::kernel::call(SYS_shmctl, segment, IPC_STAT, &status) == 0) {
        shim::record_mapping(GPUTRACE_THIS_FRAME, format::Resource::shared_memory, address_of(address),
                             status.shm_segsz);
    }
    return address;
}

bool is_worth_noting(const shim::arch::Frame* frame, const shim::Forgotten& gone) {
    return shim::notes_for_crashes() && !shim::trims_a_pool(frame, gone.kind);
}

template <class Function>
GPUTRACE_INLINE int unmap(Hook<Function>& hook, void* address, size_t length) {
    forget_range(address_of(address), address_of(address) + length);
    shim::forget_mappings(address_of(address), address_of(address) + length);
    const shim::Forgotten gone = shim::forget_mappings_in(address_of(address), length);
    if (address_of(address) % shim::arch::kPageSize == 0 && is_worth_noting(GPUTRACE_THIS_FRAME, gone)) {
        shim::note_unmapping(GPUTRACE_THIS_FRAME,
                             {hook.name, address_of(address), address_of(address) + length, gone.stack});
    }
    python::before_freeing();
    return hook(address, length);
}

template <class Function>
int detach_segment(Hook<Function>& hook, const void* address) {
    if (shim::is_recording() && shim::knows_any_lock()) {
        const shim::kernel::Scratch<shim::Mapping> segment;
        if (segment && find_mapping(address_of(address), *segment))
            forget_range(segment->begin, segment->end);
    }
    shim::forget_mappings();
    const shim::Forgotten gone = shim::forget_mapping_at(address_of(address));
    shim::note_unmapping(GPUTRACE_THIS_FRAME,
                         {hook.name, address_of(address), address_of(address) + gone.length, gone.stack});
    return hook(address);
}

// What must be read from the loader's record of a library before that is freed.
struct ClosingLibrary {
    shim::CodeRange extent{};
    char name[sizeof format::UnmappingRecord::name]{};

    explicit ClosingLibrary(const void* handle) {
        const auto* map = static_cast<const link_map*>(handle);
        if (!shim::is_recording() || !shim::kernel::readable(address_of(map)) ||
            !shim::kernel::readable(address_of(map) + offsetof(link_map, l_name)))
            return;
        extent = shim::extent_of_library(map->l_addr);
        if (extent.end == 0 || !shim::kernel::readable(address_of(map->l_name))) return;
        const char* slash = std::strrchr(map->l_name, '/');
        shim::copy_text(name, slash != nullptr ? slash + 1 : map->l_name);
    }
};

void forget_library(uintptr_t begin, uintptr_t end) {
    forget_range(begin, end);
    shim::note_unmapping(GPUTRACE_THIS_FRAME, {"dlclose", begin, end});
}

template <class Function>
int close_library(Hook<Function>& hook, void* library) {
    const ClosingLibrary closing(library);
    const bool has_suspended_python = python::before_unloading();
    shim::begin_unloading();
    const int result = hook(library);
    shim::end_unloading();
    python::after_unloading(has_suspended_python);
    if (shim::is_recording()) shim::notice_unloaded_modules(forget_library);
    if (closing.extent.end != 0 && !shim::kernel::is_mapped(closing.extent.begin)) {
        shim::note_unmapping(GPUTRACE_THIS_FRAME,
                             {hook.name, closing.extent.begin, closing.extent.end, {}, closing.name});
    }
    return result;
}

}  // namespace

// Variadic, so it has no row.
extern "C" [[gnu::visibility("default")]] void* gputrace_mremap(void*, size_t, size_t, int,
                                                                ...) asm("mremap");
extern "C" void* gputrace_mremap(void* old, size_t old_length, size_t length, int flags, ...) {
    static constinit Hook<void()> hook{{"mremap", shim::Part::memory}};
    va_list rest;
    va_start(rest, flags);
    void* target = va_arg(rest, void*);
    va_end(rest);
    const shim::Forgotten gone = shim::forget_mappings_in(address_of(old), old_length);
    const format::Resource kind = gone.kind;
    void* address = reinterpret_cast<decltype(&mremap)>(hook.real())(old, old_length, length, flags, target);
    const size_t kept = address == old ? length : 0;
    if (address != MAP_FAILED && kept < old_length && is_worth_noting(GPUTRACE_THIS_FRAME, gone)) {
        shim::note_unmapping(GPUTRACE_THIS_FRAME,
                             {hook.name, address_of(old) + kept, address_of(old) + old_length, gone.stack});
    }
    // Without leave to move, failing is no sign of a limit.
    const bool has_moved =
        (address != MAP_FAILED || (flags & MREMAP_MAYMOVE) != 0) && was_mapped(hook, address, length);
    const bool is_placed = has_moved && (flags & MREMAP_FIXED) != 0;
    if (kind != format::Resource{} && !is_placed) {
        shim::record_mapping(GPUTRACE_THIS_FRAME, kind, address_of(has_moved ? address : old),
                             has_moved ? length : old_length);
    }
    return address;
}

// clang-format off
GPUTRACE_HOOK(memory, mmap, (void* hint, size_t length, int protection, int flags, int file, off_t offset),
              map(hook, hint, length, protection, flags, file, offset))
// One function, as in libc. memray warns of two.
asm(".globl mmap64\n.type mmap64, @function\n.set mmap64, mmap");
GPUTRACE_HOOK(memory, shmat, (int segment, const void* hint, int flags), attach_segment(hook, segment, hint, flags))
// clang-format on
GPUTRACE_HOOK(locks, free, (void* block), free_block(hook, block))
GPUTRACE_HOOK(locks, munmap, (void* address, size_t length), unmap(hook, address, length))
GPUTRACE_HOOK(locks, shmdt, (const void* address), detach_segment(hook, address))
GPUTRACE_HOOK(locks, dlclose, (void* library), close_library(hook, library))

}  // namespace gputrace::interposers
