#include "shim/system/address_map.h"

#include <sys/sysmacros.h>

namespace gputrace::shim {
namespace {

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

// /proc/self is empty once the main thread has left by pthread_exit.
AddressMap::AddressMap() : file_("/proc/thread-self/maps", O_RDONLY) {}

AddressMap::AddressMap(int32_t pid)
    : file_(((FixedString<32>() << "/proc/").number(pid) << "/maps").c_str(), O_RDONLY) {}

bool AddressMap::next(Mapping& mapping) {
    if (!buffers_ || file_.error() != 0) return false;
    for (buffers_->line.clear();;) {
        if (unread_.empty()) {
            const long size = kernel::call(SYS_read, file_.number(), buffers_->block, sizeof buffers_->block);
            if (size <= 0) return false;
            unread_ = {buffers_->block, size_t(size)};
        }
        const size_t left = unread_.size();
        const std::string_view piece = take_field(unread_, '\n');
        buffers_->line << piece;
        if (piece.size() != left) break;
    }
    parse_line(buffers_->line.view(), mapping);
    return true;
}

bool find_mapping(uintptr_t address, Mapping& mapping) {
    mapping.inode = 0;
    for (AddressMap map; map.next(mapping);) {
        if (address < mapping.end) return address >= mapping.begin;
    }
    return false;
}

}  // namespace gputrace::shim
