#include "shim/file/trace_file.h"

#include <sys/uio.h>

#include <algorithm>
#include <array>

#include "shim/containers/hash_index.h"
#include "shim/containers/pool.h"
#include "shim/faults/headroom.h"
#include "shim/file/clock.h"
#include "shim/file/run_folder.h"
#include "shim/file/size_cap.h"
#include "shim/system/complaint.h"
#include "shim/system/fixed_string.h"
#include "shim/system/kernel.h"

namespace gputrace::shim {
namespace {

struct Extent {
    std::atomic<void*> memory;
    size_t bytes;
};

constexpr format::Ticks kRetryAfter = 1'000'000'000;

// Each extent costs a dozen system calls. So small chunks share one, which grows with the file up to this.
constexpr size_t kLargestShared = 64 << 10;
constexpr size_t kFirstSpare = 5 * arch::kPageSize;
// Enough for a ring of the default size.
constexpr size_t kMostPrepared = 33 * arch::kPageSize;

constinit Path path{};
format::FileHeader* header;
constinit Pool<Extent, 32768> extents{};
constinit std::atomic<uint64_t> file_size{};  // 0 while there is no file
constinit std::atomic<format::Ticks> retry_at{};
// What is left of the latest shared extent: its address plus its number of pages.
constinit std::atomic<uintptr_t> spare{};
constinit std::atomic<bool> is_refilling{};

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
long map_extent(int open_flags, uint64_t offset, size_t bytes) {
    const kernel::Descriptor file(path.c_str(), O_RDWR | O_NOFOLLOW | open_flags);
    if (file.error() != 0) return -file.error();
    if (const long error = reserve_blocks(file.number(), offset, bytes)) return error;
    const uint32_t index = extents.add();
    if (index == 0) return -ENOMEM;
    const long address =
        kernel::call(SYS_mmap, 0, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, file.number(), offset);
    if (address < 0) return address;
    // Reading ahead would fill the page cache with zeros on the first touch.
    kernel::call(SYS_madvise, address, bytes, MADV_RANDOM);
    constexpr int kPopulateForWriting = 23;  // from Linux 5.14
    kernel::call(SYS_madvise, address, std::min(bytes, kMostPrepared), kPopulateForWriting);
    extents[index].bytes = bytes;
    // release: pairs with detach_trace_file, in a child that another thread forks.
    extents[index].memory.store(reinterpret_cast<void*>(address), std::memory_order_release);
    return address;
}

// The same at the end of the file, for room that has been claimed.
long append_extent(size_t bytes) {
    const uint64_t offset = file_size.fetch_add(bytes, std::memory_order_relaxed);
    const long address = despite_limits([&] { return map_extent(0, offset, bytes); });
    if (address >= 0) return address;
    return_room(bytes);
    uint64_t end = offset + bytes;
    file_size.compare_exchange_strong(end, offset, std::memory_order_relaxed);
    return address;
}

// Room that may never be used is taken only while the run has plenty.
bool claim_spare_room(size_t bytes) { return claim_room(bytes, format::Share::spare); }

// release: pairs with take_spare.
void set_spare(uintptr_t address, size_t bytes) {
    spare.store(address + bytes / arch::kPageSize, std::memory_order_release);
}

// An address, or 0.
uintptr_t take_spare(size_t bytes) {
    const size_t pages = bytes / arch::kPageSize;
    for (uintptr_t left = spare.load(std::memory_order_acquire); left % arch::kPageSize >= pages;) {
        if (spare.compare_exchange_weak(left, left + bytes - pages, std::memory_order_acquire))
            return left - left % arch::kPageSize;
    }
    return 0;
}

// An address, or 0. One thread at a time makes a new extent, and gives up at most a page of the old one.
uintptr_t take_from_shared_extent(size_t bytes) {
    if (const uintptr_t address = take_spare(bytes)) return address;
    if (bytes > kLargestShared / 2 || spare.load(std::memory_order_relaxed) % arch::kPageSize > 1 ||
        is_refilling.exchange(true))
        return 0;
    const size_t extra =
        std::min<uint64_t>(file_size.load(std::memory_order_relaxed), kLargestShared - bytes);
    const long address = claim_spare_room(bytes + extra) ? append_extent(bytes + extra) : -ENOSPC;
    if (address >= 0) set_spare(address + bytes, extra);
    is_refilling.store(false);
    return std::max(address, 0L);
}

// An address, or -errno.
long map_first_extent(size_t bytes) {
    const long address = despite_limits([&] {
        const long result = map_extent(O_CREAT | O_EXCL, 0, bytes);
        if (result < 0 && result != -EEXIST) kernel::call(SYS_unlinkat, AT_FDCWD, path.c_str(), 0);
        return result;
    });
    if (address < 0) return_room(bytes);
    return address;
}

void name_file(int32_t pid, format::ImageId image) {
    path.clear() << run_folder() << "/";
    (path.number(pid) << "-").number(uint64_t(image), 16, 16) << format::kImageSuffix;
}

void offer_as_first_image() {
    format::RunSize& size = run_size();
    if (std::atomic_ref(size.is_claimed).exchange(1, std::memory_order_relaxed) != 0) return;
    size.first_pid = header->pid;
    commit(size.first_image, header->image);
}

// A process with no file has no counter either, so it uses that of the run's first.
void count_as_left_out() {
    format::RunSize& size = run_size();
    // acquire: pairs with offer_as_first_image.
    const format::ImageId first = std::atomic_ref(size.first_image).load(std::memory_order_acquire);
    name_file(size.first_pid, first);
    const kernel::Descriptor file(path.c_str(), O_RDWR | O_NOFOLLOW);
    const long address =
        kernel::call(SYS_mmap, 0, arch::kPageSize, PROT_READ | PROT_WRITE, MAP_SHARED, file.number(), 0);
    if (address < 0) return;
    auto* theirs = reinterpret_cast<format::FileHeader*>(address);
    if (kernel::readable(address))
        std::atomic_ref(theirs->losses[size_t(format::Loss::size_cap)]).fetch_add(1);
    kernel::release(theirs, arch::kPageSize);
}

}  // namespace

int create_trace_file() {
    const int32_t pid = kernel::pid();
    const uint64_t image = hash_of(hash_of(arch::cycles(), pid), realtime_ns()) | 1;
    name_file(pid, format::ImageId(image));
    size_t bytes = arch::kPageSize + kFirstSpare;
    long address = claim_spare_room(bytes) ? map_first_extent(bytes) : -ENOSPC;
    if (address < 0) {
        if (!claim_room(bytes = arch::kPageSize, format::Share::new_processes)) {
            count_as_left_out();
            return kAtSizeCap;
        }
        address = map_first_extent(bytes);
    }
    if (address < 0) return int(-address);
    header = reinterpret_cast<format::FileHeader*>(address);
    header->version = format::kVersion;
    header->oldest_reader = 1;
    header->image = format::ImageId(image);
    header->pid = pid;
    offer_as_first_image();
    set_spare(address + arch::kPageSize, bytes - arch::kPageSize);
    file_size.store(bytes);
    return 0;
}

format::FileHeader& file_header() { return *header; }

format::ChunkHeader* grow_trace_file(size_t bytes, format::Share share) {
    if (file_size.load(std::memory_order_relaxed) == 0) return nullptr;
    bytes = kernel::whole_pages(bytes);
    // On a full disk, every event would otherwise pay for a failed attempt.
    if (now() >= retry_at.load(std::memory_order_relaxed)) {
        if (const uintptr_t address = take_from_shared_extent(bytes))
            return reinterpret_cast<format::ChunkHeader*>(address);
        if (!claim_room(bytes, share)) {
            // A thread that keeps its small ring only has a shorter history.
            if (share != format::Share::events)
                report_incomplete_run(kAtSizeCap, "the program runs on, and its trace will have gaps");
            count_loss(format::Loss::size_cap);
            return nullptr;
        }
        const long address = append_extent(bytes);
        if (address >= 0) return reinterpret_cast<format::ChunkHeader*>(address);
        retry_at.store(now() + kRetryAfter, std::memory_order_relaxed);
        report_incomplete_run(int(-address), "the program runs on, and its trace will have gaps");
    }
    count_loss(format::Loss::file_space);
    return nullptr;
}

void detach_trace_file() {
    file_size.store(0);
    retry_at.store(0);
    spare.store(0);
    is_refilling.store(false);
    extents.for_each([](Extent& extent) {
        // acquire: pairs with map_extent.
        void* memory = extent.memory.load(std::memory_order_acquire);
        if (memory == nullptr) return;
        kernel::call(SYS_mmap, memory, extent.bytes, PROT_READ | PROT_WRITE,
                     MAP_FIXED | MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    });
    extents.abandon();
}

void count_loss(format::Loss loss, uint64_t count) {
    if (header != nullptr)
        std::atomic_ref(header->losses[size_t(loss)]).fetch_add(count, std::memory_order_relaxed);
}

}  // namespace gputrace::shim
