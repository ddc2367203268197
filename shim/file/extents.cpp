#include "shim/file/extents.h"

#include <sys/uio.h>

#include <algorithm>
#include <array>

#include "shim/containers/pool.h"
#include "shim/faults/headroom.h"
#include "shim/file/size_cap.h"
#include "shim/format/file.h"
#include "shim/system/address_map.h"
#include "shim/system/blocked_signals.h"
#include "shim/system/kernel.h"

namespace gputrace::shim {
namespace {

struct Extent {
    std::atomic<void*> memory;
    size_t bytes;
};

// Enough for a ring of the default size.
constexpr size_t kMostPrepared = 33 * arch::kPageSize;

constinit Pool<Extent, 32768> extents{};
constinit std::atomic<uint64_t> file_size{};  // 0 while there is no file
constinit format::FileHeader* header{};
constinit std::atomic<const Path*> moved_path{};

constinit char zeros[arch::kPageSize]{};
constexpr auto kZeroPages = [] {
    std::array<iovec, kMostPrepared / arch::kPageSize> pages{};
    pages.fill({zeros, sizeof zeros});
    return pages;
}();

long write_zeros(long descriptor, uint64_t offset, size_t bytes) {
    for (size_t done = 0; done < bytes; done += kMostPrepared) {
        const size_t part = std::min(bytes - done, kMostPrepared);
        const long written = kernel::call(SYS_pwritev, descriptor, kZeroPages.data(), part / arch::kPageSize,
                                          offset + done, 0);
        if (written != long(part)) return written < 0 ? written : -ENOSPC;
    }
    return 0;
}

// Writing reserves blocks too, and brings pages into the cache at a third of the cost of faults.
long reserve_blocks(long descriptor, uint64_t offset, size_t bytes) {
    if (offset + bytes > kernel::file_size_limit()) return -EFBIG;
    if (bytes <= kMostPrepared) return write_zeros(descriptor, offset, bytes);
    const long result = kernel::call(SYS_fallocate, descriptor, 0, offset, bytes);
    if (result == -EOPNOTSUPP || result == -ENOSYS) return write_zeros(descriptor, offset, bytes);
    return result != 0 ? result : write_zeros(descriptor, offset, kMostPrepared);
}

// An address, or -errno.
long map_extent(const Path& path, int open_flags, uint64_t offset, size_t bytes) {
    const kernel::Descriptor file(path.c_str(), O_RDWR | O_NOFOLLOW | open_flags);
    if (file.error() != 0) return -file.error();
    if (const long error = reserve_blocks(file.number(), offset, bytes)) return error;
    const uint32_t index = extents.add();
    if (index == 0) return -ENOMEM;
    const long address = kernel::call(SYS_mmap, kernel::place_apart(bytes), bytes, PROT_READ | PROT_WRITE,
                                      MAP_SHARED, file.number(), offset);
    if (address < 0) return address;
    // Reading ahead would fill the page cache with zeros on the first touch.
    kernel::call(SYS_madvise, address, bytes, MADV_RANDOM);
    constexpr int kPopulateForWriting = 23;  // from Linux 5.14
    kernel::call(SYS_madvise, address, std::min(bytes, kMostPrepared), kPopulateForWriting);
    extents[index].bytes = bytes;
    // release: pairs with detach_extents, in a child that another thread forks.
    extents[index].memory.store(reinterpret_cast<void*>(address), std::memory_order_release);
    return address;
}

// The trace may have been moved. The kernel adds a word to the name of a deleted file.
long map_further_extent(uint64_t offset, size_t bytes) {
    // acquire and release: for the text. Other threads may still read an earlier one, so none is freed.
    const Path* last_known = moved_path.load(std::memory_order_acquire);
    const long address = map_extent(last_known != nullptr ? *last_known : trace_file_path, 0, offset, bytes);
    if (address != -ENOENT) return address;
    const kernel::Scratch<Mapping> own;
    const bool is_moved = own && find_mapping(reinterpret_cast<uintptr_t>(header), *own) &&
                          own->path.view().ends_with(format::kImageSuffix) &&
                          kernel::exists(own->path.c_str());
    auto* found = is_moved ? static_cast<Path*>(kernel::allocate(sizeof(Path))) : nullptr;
    if (found == nullptr) return address;
    moved_path.store(&(*found << own->path.view()), std::memory_order_release);
    return map_extent(*found, 0, offset, bytes);
}

// Once the file is that long. Relaxed: no reader is in this process.
void note_size(uint64_t size) {
    const std::atomic_ref noted(header->size);
    uint64_t before = noted.load(std::memory_order_relaxed);
    while (before < size && !noted.compare_exchange_weak(before, size, std::memory_order_relaxed)) {
    }
}

}  // namespace

long create_with_extent(size_t bytes) {
    const long address = despite_limits([&] {
        const long result = map_extent(trace_file_path, O_CREAT | O_EXCL, 0, bytes);
        if (result < 0 && result != -EEXIST) kernel::call(SYS_unlinkat, AT_FDCWD, trace_file_path.c_str(), 0);
        return result;
    });
    if (address < 0) {
        return_room(bytes);
        return address;
    }
    header = reinterpret_cast<format::FileHeader*>(address);
    note_size(bytes);
    file_size.store(bytes);
    return address;
}

long append_extent(size_t bytes) {
    // Or a handler could fork, and the child would zero what its parent has filled.
    const BlockedSignals blocked(BlockedSignals::kAllButFaults);
    if (size_of_extents() == 0) return -ECHILD;  // one has forked already, and the claim is the parent's
    const uint64_t offset = file_size.fetch_add(bytes, std::memory_order_relaxed);
    const long address = despite_limits([&] { return map_further_extent(offset, bytes); });
    if (address >= 0) {
        note_size(offset + bytes);
        return address;
    }
    return_room(bytes);
    uint64_t end = offset + bytes;
    file_size.compare_exchange_strong(end, offset, std::memory_order_relaxed);
    return address;
}

uint64_t size_of_extents() { return file_size.load(std::memory_order_relaxed); }

void detach_extents() {
    file_size.store(0);
    moved_path.store(nullptr);
    extents.for_each([](Extent& extent) {
        // acquire: pairs with map_extent.
        void* memory = extent.memory.load(std::memory_order_acquire);
        if (memory == nullptr) return;
        kernel::call(SYS_mmap, memory, extent.bytes, PROT_READ | PROT_WRITE,
                     MAP_FIXED | MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    });
    extents.abandon();
}

}  // namespace gputrace::shim
