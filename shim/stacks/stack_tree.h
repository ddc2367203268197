// What the process has learned about code addresses, and the prefix tree of the stacks that it has seen.
// Both only grow, without locks, so a forked child can go on using them.
#pragma once

#include <cstdint>

#include "shim/format/file.h"
#include "shim/stacks/frame_rule.h"
#include "shim/stacks/modules.h"

namespace gputrace::shim {

// `cut_short` stands for a stack's unknown callers.
enum class CodeId : uint32_t { cut_short = 0 };

struct Code {
    uintptr_t pc;
    const Module* module;
    FrameRule rule;
    CodeId id;
};

// Null if there is no room.
const Code* code_at(uintptr_t pc);

inline constexpr uint32_t kMostNodes = 1 << 22;

enum class Growth { allowed, forbidden };

// The stack in which `caller` has reached `code`, or none if it is new and cannot be added.
format::StackId extend_stack(format::StackId caller, CodeId code, Growth growth = Growth::allowed);

// The same for a node of one of the format's pseudo-modules.
format::StackId extend_stack(format::StackId caller, format::ModuleId kind, uint64_t offset,
                             Growth growth = Growth::allowed);

// Whether the innermost native frame is an interpreter's.
bool ends_in_interpreter(format::StackId stack);

// Of the innermost native frame, or one further out; or null.
const Module* module_in(format::StackId stack, unsigned levels_up);

void prepare_stacks_for_fork();

}  // namespace gputrace::shim
