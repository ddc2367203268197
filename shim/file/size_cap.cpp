#include "shim/file/size_cap.h"

#include <algorithm>
#include <atomic>

#include "shim/file/run_folder.h"
#include "shim/format/records.h"
#include "shim/settings.h"
#include "shim/system/complaint.h"
#include "shim/system/fixed_string.h"
#include "shim/system/kernel.h"

namespace gputrace::shim {
namespace {

constexpr uint64_t kMebibyte = 1 << 20;

uint64_t chosen_cap;
format::RunSize* joined;
format::RunSize alone;  // for a process that cannot map the run's

// Whoever asks for large rings must get them.
uint64_t default_cap() {
    return std::max<uint64_t>(1024 * kMebibyte, 1024 * sizeof(format::Event) * settings.ring_events);
}

format::RunSize* map_shared_count() {
    const kernel::Scratch<Path> path;
    if (!path) return nullptr;
    *path << run_folder() << "/" << format::kSizeFile;
    const kernel::Descriptor file(path->c_str(), O_RDWR | O_CREAT | O_NOFOLLOW);
    struct stat status {};
    if (file.error() != 0 || kernel::call(SYS_fstat, file.number(), &status) != 0) return nullptr;
    // Appending cannot wipe what another process has counted meanwhile, and makes sure of a disk block.
    if (status.st_size == 0) {
        static constexpr format::RunSize kZeros{};
        kernel::call(SYS_fcntl, file.number(), F_SETFL, O_APPEND);
        if (kernel::file_size_limit() < format::kAlignment ||
            kernel::call(SYS_write, file.number(), &kZeros, sizeof kZeros) != sizeof kZeros) {
            return nullptr;
        }
    }
    const long address =
        kernel::call(SYS_mmap, kernel::place_apart(sizeof(format::RunSize)), sizeof(format::RunSize),
                     PROT_READ | PROT_WRITE, MAP_SHARED, file.number(), 0);
    return address < 0 ? nullptr : reinterpret_cast<format::RunSize*>(address);
}

}  // namespace

bool read_size_cap(std::string_view value) {
    constexpr std::string_view kUnits = "kKmMgGtT";
    const size_t unit = value.empty() ? std::string_view::npos : kUnits.find(value.back());
    if (unit != std::string_view::npos) value.remove_suffix(1);
    const unsigned shift = unit == std::string_view::npos ? 20 : 10 * unsigned(unit / 2 + 1);
    uint64_t number = 0;
    if (!parse_number(value, 10, number) || number > UINT64_MAX >> (shift + 1) || number << shift < kMebibyte)
        return false;
    chosen_cap = number << shift;
    return true;
}

format::RunSize& run_size() {
    if (joined != nullptr) return *joined;
    joined = map_shared_count();
    if (joined == nullptr) joined = &alone;
    std::atomic_ref(joined->folder_id).store(run_folder_id(), std::memory_order_relaxed);
    uint64_t none = 0;
    if (std::atomic_ref(joined->cap)
            .compare_exchange_strong(none, chosen_cap != 0 ? chosen_cap : default_cap())) {
        std::atomic_ref(joined->used).fetch_add(format::kAlignment);  // this file
        if (joined != &alone) std::atomic_ref(joined->first_stderr).store(stderr_identity());
    }
    return *joined;
}

// Relaxed throughout: it is only a sum.
bool claim_room(uint64_t bytes, format::Share share) {
    const std::atomic_ref used(run_size().used);
    const uint64_t limit = limit_for(share, run_size().cap);
    uint64_t before = used.load(std::memory_order_relaxed);
    do {
        if (before + bytes > limit) return false;
    } while (!used.compare_exchange_weak(before, before + bytes, std::memory_order_relaxed));
    return true;
}

void return_room(uint64_t bytes) {
    std::atomic_ref(run_size().used).fetch_sub(bytes, std::memory_order_relaxed);
}

}  // namespace gputrace::shim
