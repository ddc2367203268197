// What is known of each code object, until that is freed: its name, its lines and its role.
#pragma once

#include <atomic>
#include <cstdint>

#include "interposers/python/interpreter.h"
#include "interposers/python/roles.h"

namespace gputrace::interposers::python {

// Counts known code objects that were freed, and whose addresses others may get. Relaxed: the GIL, or else
// the allocator, orders a freeing before any frame that runs the successor.
inline constinit std::atomic<uint32_t> code_epoch{1};

void watch_code_objects();

// False once the interpreter has been unloaded.
bool are_code_objects_watched();

// The offset of a format::kPythonFrame node, for the instruction at this byte of a live code object.
uint64_t describe_frame(Object* code, int position);

// Of the calling thread's innermost Python function, or one of its three callers. Only with the GIL.
Role role_of_caller(unsigned levels_up = 0);

// Whether that role is Role::checks_ownership. Quicker, as every wait and notification asks.
bool is_checking_ownership();

// Of its innermost few together.
Role role_of_stack();

}  // namespace gputrace::interposers::python
