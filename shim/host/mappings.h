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

// Before the real call: afterwards the addresses can be another thread's. Returns the kind of what began at
// `begin`, or zero.
format::Resource forget_mappings_in(uintptr_t begin, size_t length);

// The same, for all of the one that begins there.
void forget_mapping_at(uintptr_t begin);

}  // namespace gputrace::shim
