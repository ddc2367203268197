// Functions of the standard library that use a lock, or an exception, in a way of their own.
#pragma once

#include <algorithm>
#include <cstdint>
#include <string_view>

#include "shim/format/python_files.h"

namespace gputrace::interposers::python {

enum class Role : uint8_t {
    none,
    waits_for_signal,  // Condition.wait, on a lock that it has just made and taken
    checks_ownership,  // Condition._is_owned, which expects its try to fail
    marks_thread,      // takes the lock that is released when this thread ends
    joins_thread,      // waits for that lock
    starts_thread,
    reports_thread_failure,
    prints_exception,
    starts_process,
    repeats_exit,  // with the status that a spawned worker's own code has given
    ends_worker,   // a forked one, whatever its status
    drops_item,
    sets_handler,
    ends_with_block,
    acquires,
    releases,
    sets_event,
    fails_future,
    sets_result,  // of a multiprocessing pool's, well or ill
    asks_outcome,
    relays_future,  // to asyncio, which from 3.15 reads the outcome without the lock
    // Those of whole stacks: the end of the `with` block in Semaphore.acquire, in Semaphore.release, and in
    // the last four above.
    takes_place,
    gives_place,
    has_failed_future,
    has_set_result,
    has_asked_outcome,
    has_relayed_future,
};

// From its name, a newline and its file.
inline Role role_of(std::string_view text) {
    struct Known {
        std::string_view name;
        std::string_view file;
        Role role;
    };
    constexpr Known kKnown[] = {
        {"wait\n", "/threading.py", Role::waits_for_signal},
        {"_is_owned\n", "/threading.py", Role::checks_ownership},
        {"_set_tstate_lock\n", "/threading.py", Role::marks_thread},
        {"_reset_internal_locks\n", "/threading.py", Role::marks_thread},  // after a fork
        {"_wait_for_tstate_lock\n", "/threading.py", Role::joins_thread},
        {"_shutdown\n", "/threading.py", Role::joins_thread},
        {"_bootstrap_inner\n", "/threading.py", Role::starts_thread},
        {"invoke_excepthook\n", "/threading.py", Role::reports_thread_failure},
        {"print_exc\n", "/traceback.py", Role::prints_exception},
        {"_bootstrap\n", "/multiprocessing/process.py", Role::starts_process},
        {"spawn_main\n", "/multiprocessing/spawn.py", Role::repeats_exit},
        {"_launch\n", "/multiprocessing/popen_fork.py", Role::ends_worker},
        {"main\n", "/multiprocessing/forkserver.py", Role::ends_worker},
        {"_on_queue_feeder_error\n", "/multiprocessing/queues.py", Role::drops_item},
        {"signal\n", "/signal.py", Role::sets_handler},
        {"__exit__\n", "/threading.py", Role::ends_with_block},
        {"acquire\n", "/threading.py", Role::acquires},
        {"release\n", "/threading.py", Role::releases},
        {"set\n", "/threading.py", Role::sets_event},
        {"set_exception\n", "/concurrent/futures/_base.py", Role::fails_future},
        {"_set\n", "/multiprocessing/pool.py", Role::sets_result},
        {"result\n", "/concurrent/futures/_base.py", Role::asks_outcome},
        {"exception\n", "/concurrent/futures/_base.py", Role::asks_outcome},
        {"_chain_future\n", "/asyncio/futures.py", Role::relays_future},
        {"get\n", "/multiprocessing/pool.py", Role::asks_outcome},
    };
    const auto* known = std::ranges::find_if(kKnown, [&](const Known& k) {
        return text.starts_with(k.name) && format::is_python_file(text, k.file);
    });
    return known != std::end(kKnown) ? known->role : Role::none;
}

}  // namespace gputrace::interposers::python
