#include "tests/simulated/driver/addresses.h"

#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <bit>
#include <cstdlib>
#include <new>
#include <vector>

namespace simulated {
namespace {

// Ranges of one power-of-two size, cut from larger mappings.
class Cutter {
public:
    uintptr_t cut(size_t bytes) {
        if (next_ == end_) {
            size_t chunk = std::max(bytes, size_t{2} << 20);
            next_ = map_pages(chunk);
            end_ = next_ ? next_ + chunk : 0;
            if (!next_) return 0;
        }
        return (next_ += bytes) - bytes;
    }

private:
    uintptr_t next_ = 0, end_ = 0;
};

int size_class(size_t bytes, size_t least) { return std::bit_width(std::max(bytes, least) - 1); }

// The free ranges are listed outside them, so that an allocation touches none of its pages.
struct Ranges {
    Cutter cutter;
    std::vector<uintptr_t> free;
};

Ranges& ranges_of(int power) {
    static auto* all = new Ranges[64];
    return all[power];
}

struct alignas(16) RecordHeader {
    RecordHeader* next_free;
    int power;
};
constinit Cutter record_cutters[64];
constinit RecordHeader* free_records[64];

}  // namespace

uintptr_t map_pages(size_t bytes) {
    int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;
    long address = syscall(SYS_mmap, nullptr, bytes, PROT_READ | PROT_WRITE, flags, -1, 0L);
    return address == -1 ? 0 : uintptr_t(address);
}

void unmap_pages(uintptr_t address, size_t bytes) { syscall(SYS_munmap, address, bytes); }

uintptr_t take_addresses(size_t bytes) {
    int power = size_class(bytes, 512);
    if (power > 46) return 0;
    Ranges& ranges = ranges_of(power);
    if (ranges.free.empty()) return ranges.cutter.cut(size_t{1} << power);
    uintptr_t address = ranges.free.back();
    ranges.free.pop_back();
    return address;
}

void give_back_addresses(uintptr_t address, size_t bytes) {
    ranges_of(size_class(bytes, 512)).free.push_back(address);
}

}  // namespace simulated

using namespace simulated;

// Private to the library. With malloc, each device allocation would be traced as a host allocation too.
// Handles are records' addresses, so they are reused as well.
void* operator new(size_t bytes) {
    int power = size_class(bytes + sizeof(RecordHeader), 32);
    RecordHeader* header = free_records[power];
    if (header)
        free_records[power] = header->next_free;
    else
        header = reinterpret_cast<RecordHeader*>(record_cutters[power].cut(size_t{1} << power));
    if (!header) abort();
    header->power = power;
    return header + 1;
}

void operator delete(void* record) noexcept {
    if (!record) return;
    auto* header =
        reinterpret_cast<RecordHeader*>(reinterpret_cast<uintptr_t>(record) - sizeof(RecordHeader));
    header->next_free = free_records[header->power];
    free_records[header->power] = header;
}

void* operator new[](size_t bytes) { return operator new(bytes); }
void operator delete(void* record, size_t) noexcept { operator delete(record); }
void operator delete[](void* record) noexcept { operator delete(record); }
void operator delete[](void* record, size_t) noexcept { operator delete(record); }
