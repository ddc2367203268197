#include "shim/system/address_map.h"

#include <sys/sysmacros.h>

#include "shim/system/kernel.h"

namespace gputrace::shim {
namespace {

struct Reader {
    char block[4096];
    FixedString<4352> line;
};

uint64_t take_number(std::string_view& line, char separator, unsigned base) {
    uint64_t value = 0;
    parse_number(take_field(line, separator), base, value);
    return value;
}

// `mapping` comes in holding the previous line.
void parse_line(std::string_view line, Mapping& mapping) {
    mapping.begin = take_number(line, '-', 16);
    mapping.end = take_number(line, ' ', 16);
    const std::string_view permissions = take_field(line, ' ');
    mapping.offset = take_number(line, ' ', 16);
    const uint64_t major = take_number(line, ':', 16);
    const uint64_t device = makedev(major, take_number(line, ' ', 16));
    const uint64_t inode = take_number(line, ' ', 10);
    while (line.starts_with(' ')) line.remove_prefix(1);

    // A small library can have its first page mapped twice in a row; the first of them is its start.
    const bool same_file = inode != 0 && inode == mapping.inode && device == mapping.device;
    if (!same_file || mapping.file_start == 0) {
        mapping.file_start = mapping.offset == 0 && permissions.starts_with('r') ? mapping.begin : 0;
    }
    mapping.device = device;
    mapping.inode = inode;
    mapping.shared = permissions.ends_with('s');
    copy_text(mapping.permissions, permissions);
    mapping.path.clear() << line;
}

}  // namespace

bool find_mapping(uintptr_t address, Mapping& mapping) {
    const kernel::Scratch<Reader> reader;
    // /proc/self is empty once the main thread has left by pthread_exit.
    const kernel::Descriptor maps("/proc/thread-self/maps", O_RDONLY);
    if (!reader || maps.error() != 0) return false;
    mapping.inode = 0;
    long size = 0;
    while ((size = kernel::call(SYS_read, maps.number(), reader->block, sizeof reader->block)) > 0) {
        for (std::string_view block(reader->block, size); !block.empty();) {
            const size_t left = block.size();
            const std::string_view piece = take_field(block, '\n');
            reader->line << piece;
            if (piece.size() == left) break;
            parse_line(reader->line.view(), mapping);
            if (address < mapping.end) return address >= mapping.begin;
            reader->line.clear();
        }
    }
    return false;
}

}  // namespace gputrace::shim
