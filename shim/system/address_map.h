#pragma once

#include <cstdint>

#include "shim/system/fixed_string.h"
#include "shim/system/kernel.h"

namespace gputrace::shim {

struct Mapping {
    uintptr_t begin;
    uintptr_t end;
    uintptr_t file_start;  // where the same file's first page is mapped and readable, or 0
    uint64_t offset;       // of `begin` in the file
    uint64_t device;
    uint64_t inode;
    bool shared;
    char permissions[5];  // "r-xp"
    Path path;
};

// A process's mappings, lowest first. None if they cannot be read.
class AddressMap {
public:
    AddressMap();  // this one's
    explicit AddressMap(int32_t pid);

    // `mapping` must be the same in each call.
    bool next(Mapping& mapping);

private:
    struct Buffers {
        char block[4096];
        FixedString<4352> line;
    };

    kernel::Scratch<Buffers> buffers_;
    kernel::Descriptor file_;
    std::string_view unread_;
};

// Looks an address up in /proc/self/maps. Slow: up to milliseconds.
bool find_mapping(uintptr_t address, Mapping& mapping);

}  // namespace gputrace::shim
