// Which lock-order facts can go. Only for the one thread that is changing them.
#pragma once

#include "shim/locks/order_shapes.h"

namespace gputrace::shim {

enum class OwnCycles { keep, drop };

// Visits the shapes that can never be part of a deadlock.
void for_each_dead_end(OwnCycles own_cycles, void (*visit)(Shape&));

// Other processes may know the rest of a cycle through a shared lock.
enum class Cycles { in_this_process, in_any_process };

// The second tells what the first has found.
void look_for_cycles(Cycles cycles);
bool is_on_no_cycle(const Shape& shape);

// Likewise.
void count_by_site();
bool is_one_of_many_at_its_site(const Shape& shape);

}  // namespace gputrace::shim
