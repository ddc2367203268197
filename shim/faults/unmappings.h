// The latest ranges that the program has given back to the kernel, so that a crash in one can say who did.
// But for their stacks they stay in private memory, until a crash asks for one.
#pragma once

#include <cstdint>
#include <string_view>

#include "shim/format/faults.h"
#include "shim/system/arch.h"

namespace gputrace::shim {

struct Unmapping {
    const char* call;
    uintptr_t begin;
    uintptr_t end;
    format::StackId origin = format::StackId::none;  // where it was mapped
    std::string_view name = {};                      // of a library
    bool is_block = false;                           // of the allocator's
};

void note_unmapping(const arch::Frame* frame, const Unmapping& unmapping);

// Of the latest one that had the record's address, if any.
void describe_unmapping(format::CrashRecord& record);

}  // namespace gputrace::shim
