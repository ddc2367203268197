// A future, or a pool's result, keeps its task's exception and prints nothing. Storing one, and asking for
// it, each end with the release of that future's lock.
#pragma once

#include "interposers/python/interpreter.h"
#include "interposers/python/roles.h"
#include "shim/format/records.h"

namespace gputrace::interposers::python {

inline bool is_about_a_future(Role role) {
    return role == Role::has_failed_future || role == Role::has_set_result ||
           role == Role::has_asked_outcome || role == Role::has_relayed_future;
}

// Both with the GIL, and outside the recorder. Anything but an exception is ignored.
[[gnu::cold]] void note_use_of_future(format::LockId future, Role role);
void keep_exception(format::LockId future, Object* exception);

}  // namespace gputrace::interposers::python
