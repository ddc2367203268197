// Reads .eh_frame: how to get from one instruction's frame to its caller's.
#pragma once

#include <cstdint>

namespace gputrace::shim {

// An address: a register, or the canonical frame address (CFA), plus an offset.
struct Location {
    enum class Base : uint8_t {
        unknown,    // needs something that the walk does not follow
        unchanged,  // the register still holds its caller's value
        undefined,  // there is no caller
        cfa,
        stack_pointer,
        frame_pointer,
    };
    Base base;
    int32_t offset;
};

struct FrameRule {
    Location cfa;
    Location return_address;  // where it is saved
    Location frame_pointer;   // where the caller's is saved
    bool cfa_is_indirect;     // `cfa` is where the CFA is saved: realigned frames and signal frames
    bool is_signal_frame;     // the caller was interrupted, so its address is no return address
};

struct CodeRange {
    uintptr_t begin;
    uintptr_t end;
    bool contains(uintptr_t pc) const { return pc - begin < end - begin; }
};

// The code of the function at `pc`, and the rarely run part that GCC has moved elsewhere, if any. In a
// stripped file that has no symbol.
void find_function(const uint8_t* eh_frame_header, uintptr_t pc, CodeRange (&parts)[2]);

// All `unknown` if the module has no rule for `pc`.
// `module` tells apart the files that have lain at one address.
FrameRule read_frame_rule(const void* module, const uint8_t* eh_frame_header, uintptr_t pc);

}  // namespace gputrace::shim
