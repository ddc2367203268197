// What the program maps itself, by call site. Python's small objects live in such mappings.
#pragma once

#include <cstddef>
#include <cstdint>

#include "shim/format/resources.h"
#include "shim/system/arch.h"

namespace gputrace::shim {

// Which kind a call of mmap has made.
format::Resource kind_of_mapping(int protection, int flags, int file);

void record_mapping(const arch::Frame* frame, format::Resource kind, uintptr_t begin, size_t length);

struct Forgotten {
    format::Resource kind{};  // zero if nothing is on record
    format::StackId stack = format::StackId::none;
    uint64_t length = 0;
};

// Before the real call: afterwards the addresses can be another thread's. Returns what began at `begin`.
Forgotten forget_mappings_in(uintptr_t begin, size_t length);

// The same, for all of the one that begins there.
Forgotten forget_mapping_at(uintptr_t begin);

// Whether the call at `frame` only gives back a piece of an allocator's or an interpreter's own pool.
bool trims_a_pool(const arch::Frame* frame, format::Resource kind);

}  // namespace gputrace::shim
