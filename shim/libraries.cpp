#include "shim/libraries.h"

#include <atomic>

#include "shim/containers/hash_index.h"
#include "shim/file/mapped_table.h"
#include "shim/recorder.h"
#include "shim/system/fixed_string.h"
#include "shim/system/kernel.h"

namespace gputrace::shim {
namespace {

constexpr uint32_t kMostLibraries = 2048;

// Hashes of the paths that are listed, open-addressed. A forked child keeps its parent's.
constinit uint32_t listed[2 * kMostLibraries]{};
constinit uint32_t listed_count = 0;
// The process that is listing. In a forked child that may be the parent, which does not count.
constinit std::atomic<int32_t> lister{};

bool is_new(std::string_view path) {
    const uint64_t hash = hash_of_text(path);
    const uint32_t mark = uint32_t(hash >> 32) | 1;
    size_t at = hash % std::size(listed);
    while (listed[at] != 0 && listed[at] != mark) at = (at + 1) % std::size(listed);
    if (listed[at] == mark || listed_count == kMostLibraries) return false;
    listed[at] = mark;
    ++listed_count;
    return true;
}

// A line of /proc/self/maps, which is followed by a NUL.
void consider(std::string_view line) {
    take_field(line, ' ');
    const std::string_view permissions = take_field(line, ' ');
    if (permissions != "r-xp") return;
    while (!line.empty() && line[0] != '/') line.remove_prefix(1);
    if (line.empty() || !is_new(line)) return;
    struct stat file {};
    kernel::call(SYS_newfstatat, AT_FDCWD, line.data(), &file, 0);
    const format::TextId path = store_text(line);
    const auto stored = append_record<format::LibraryRecord>(format::Table::libraries, kMostLibraries + 1);
    if (!stored) return;
    stored->size = uint64_t(file.st_size);
    commit(stored->path, path);
}

struct Buffers {
    char block[4096];
    FixedString<4352> line;
};

// Not the loader's list, which another thread may be changing, and whose paths are those of links.
void read_map() {
    const kernel::Scratch<Buffers> buffers;
    const kernel::Descriptor map("/proc/thread-self/maps", O_RDONLY);
    if (!buffers || map.error() != 0) return;
    long size = 0;
    while ((size = kernel::call(SYS_read, map.number(), buffers->block, sizeof buffers->block)) > 0) {
        for (std::string_view block(buffers->block, size); !block.empty();) {
            const size_t left = block.size();
            const std::string_view piece = take_field(block, '\n');
            buffers->line << piece;
            if (piece.size() == left) break;
            consider(buffers->line.view());
            buffers->line.clear();
        }
    }
}

}  // namespace

void list_libraries() {
    // First: a sandbox may not allow even getpid.
    if (!is_recording()) return;
    const int32_t pid = kernel::pid();
    // Sequentially consistent: it hands `listed` from one thread to the next.
    if (pid != file_header().pid || lister.exchange(pid) == pid) return;
    read_map();
    lister.store(0);
}

}  // namespace gputrace::shim
