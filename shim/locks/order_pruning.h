// Which lock-order facts can go. Only for the one thread that is changing them.
#pragma once

#include "shim/locks/order_shapes.h"

namespace gputrace::shim {

enum class OwnCycles { keep, drop };

// Visits the shapes that can never be part of a deadlock.
void for_each_dead_end(OwnCycles own_cycles, void (*visit)(Shape&));

// The second tells what the first has found.
void look_for_cycles();
bool is_on_no_cycle(const Shape& shape);

}  // namespace gputrace::shim
