#include "shim/file/trace_file.h"

#include <algorithm>

#include "shim/containers/hash_index.h"
#include "shim/file/clock.h"
#include "shim/file/extents.h"
#include "shim/file/moved_folder.h"
#include "shim/file/run_folder.h"
#include "shim/file/size_cap.h"
#include "shim/system/complaint.h"
#include "shim/system/fixed_string.h"
#include "shim/system/kernel.h"

namespace gputrace::shim {
namespace {

constexpr format::Ticks kRetryAfter = 1'000'000'000;

// Each extent costs a dozen system calls. So small chunks share one, which grows with the file up to this.
constexpr size_t kLargestShared = 64 << 10;

format::FileHeader* header;
constinit std::atomic<format::Ticks> retry_at{};
// What is left of the latest shared extent: its address plus its number of pages.
constinit std::atomic<uintptr_t> spare{};
constinit std::atomic<bool> is_refilling{};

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

// An address, or 0. It gives up at most a page of the old extent.
uintptr_t take_from_new_extent(size_t bytes) {
    if (spare.load(std::memory_order_relaxed) % arch::kPageSize > 1) return take_spare(bytes);
    const size_t extra = std::min<uint64_t>(size_of_extents(), kLargestShared - bytes);
    const long address = claim_spare_room(bytes + extra) ? append_extent(bytes + extra) : -ENOSPC;
    if (address < 0) return 0;
    set_spare(address + bytes, extra);
    return address;
}

// An address, or 0. One thread at a time makes a new extent.
uintptr_t take_from_shared_extent(size_t bytes) {
    uintptr_t address = take_spare(bytes);
    if (address != 0 || bytes > kLargestShared / 2 || is_refilling.exchange(true)) return address;
    address = take_from_new_extent(bytes);
    is_refilling.store(false);
    return address;
}

void name_file(int32_t pid, format::ImageId image) {
    locate_run_folder(trace_file_path) << "/";
    (trace_file_path.number(pid) << "-").number(uint64_t(image), 16, 16) << format::kImageSuffix;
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
    const kernel::Descriptor file(trace_file_path.c_str(), O_RDWR | O_NOFOLLOW);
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
    size_t bytes = format::kFirstExtent;
    long address = claim_spare_room(bytes) ? create_with_extent(bytes) : -ENOSPC;
    if (address < 0) {
        if (!claim_room(bytes = arch::kPageSize, format::Share::new_processes)) {
            count_as_left_out();
            return kAtSizeCap;
        }
        address = create_with_extent(bytes);
    }
    if (address < 0) return int(-address);
    header = reinterpret_cast<format::FileHeader*>(address);
    header->version = format::kVersion;
    header->oldest_reader = 1;
    header->image = format::ImageId(image);
    header->pid = pid;
    offer_as_first_image();
    set_spare(address + arch::kPageSize, bytes - arch::kPageSize);
    return 0;
}

format::FileHeader& file_header() { return *header; }

format::ChunkHeader* grow_trace_file(size_t bytes, format::Share share) {
    if (size_of_extents() == 0) return nullptr;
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
        if (size_of_extents() == 0) return nullptr;
        retry_at.store(now() + kRetryAfter, std::memory_order_relaxed);
        report_incomplete_run(int(-address), "the program runs on, and its trace will have gaps");
    }
    count_loss(format::Loss::file_space);
    return nullptr;
}

void detach_trace_file() {
    detach_extents();
    retry_at.store(0);
    spare.store(0);
    is_refilling.store(false);
}

void count_loss(format::Loss loss, uint64_t count) {
    if (header != nullptr)
        std::atomic_ref(header->losses[size_t(loss)]).fetch_add(count, std::memory_order_relaxed);
}

}  // namespace gputrace::shim
