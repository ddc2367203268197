#include "shim/faults/shm_files.h"

#include <dirent.h>
#include <sys/sysmacros.h>

#include <atomic>

#include "shim/faults/headroom.h"
#include "shim/file/clock.h"
#include "shim/file/mapped_table.h"
#include "shim/format/faults.h"
#include "shim/system/fixed_string.h"
#include "shim/system/kernel.h"

namespace gputrace::shim {
namespace {

constexpr unsigned kMostDepth = 4;
constexpr unsigned kMostEntries = 1 << 15;  // some tens of milliseconds

constinit std::atomic<bool> has_looked{};
uint64_t program_began;  // which a fork passes on

// All zeros is its initial state.
class Survey {
public:
    void fill(format::ShmFilesRecord& record) {
        record_ = &record;
        path_ << "/dev/shm";
        struct stat top {};
        if (kernel::call(SYS_newfstatat, AT_FDCWD, path_.c_str(), &top, 0) != 0) return;
        device_ = top.st_dev;
        add_folder(0);
    }

private:
    // The bytes of the files below `path_`.
    uint64_t add_folder(unsigned depth) {
        const kernel::Descriptor folder(path_.c_str(), O_RDONLY | O_DIRECTORY);
        char* buffer = buffers_[depth];
        uint64_t bytes = 0;
        for (long size = 0;
             entries_ < kMostEntries &&
             (size = kernel::call(SYS_getdents64, folder.number(), buffer, sizeof buffers_[0])) > 0;) {
            for (long at = 0; at < size; ++entries_) {
                const auto* entry = reinterpret_cast<const dirent64*>(buffer + at);
                at += entry->d_reclen;
                bytes += add_entry(folder.number(), entry->d_name, depth);
            }
        }
        return bytes;
    }

    uint64_t add_entry(long folder, const char* name, unsigned depth) {
        // Another file system can be mounted here, and its server be dead.
        struct statx status {};
        if (name == std::string_view(".") || name == std::string_view("..") ||
            kernel::call(SYS_statx, folder, name, AT_SYMLINK_NOFOLLOW | AT_NO_AUTOMOUNT | AT_STATX_DONT_SYNC,
                         STATX_TYPE | STATX_BLOCKS | STATX_CTIME, &status) != 0 ||
            makedev(status.stx_dev_major, status.stx_dev_minor) != device_)
            return 0;
        uint64_t bytes = status.stx_blocks * 512;
        if (uint64_t(status.stx_ctime.tv_sec) * 1'000'000'000 + status.stx_ctime.tv_nsec + kClockTick <
            program_began)
            record_->older_bytes += bytes;
        if (S_ISDIR(status.stx_mode) && depth + 1 < kMostDepth) {
            const size_t length = path_.view().size();
            path_ << "/" << name;
            bytes += add_folder(depth + 1);
            path_.truncate(length);
        }
        if (depth == 0 && bytes > record_->largest_bytes) {
            record_->largest_bytes = bytes;
            copy_text(record_->largest, name);
        }
        return bytes;
    }

    // Files are stamped with a clock that can be this far behind.
    static constexpr uint64_t kClockTick = 10'000'000;

    format::ShmFilesRecord* record_;
    dev_t device_;
    unsigned entries_;
    Path path_;
    alignas(dirent64) char buffers_[kMostDepth][2048];
};

}  // namespace

void note_start_of_program() { program_began = realtime_ns(); }

void note_shm_files() {
    if (has_looked.exchange(true)) return;
    const kernel::Scratch<Survey> survey;
    auto* record =
        survey ? append_record<format::ShmFilesRecord>(format::Table::shm_files, 2).record : nullptr;
    if (record == nullptr) return;
    with_spare_descriptors([&] { survey->fill(*record); });
    commit(record->time, now());
}

void restart_shm_files_after_fork() { has_looked.store(false); }

}  // namespace gputrace::shim
