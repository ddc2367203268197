// What the exception that ends a process says about whose fault that is.
#pragma once

#include "analyzer/model/run.h"

namespace gputrace {

inline bool has_failed(const Ending& ending) {
    return ending.kind == Ending::Kind::exited && ending.code != 0;
}

// Also if the process then crashed on its way out. An interactive session prints its exceptions in the same
// way, and goes on.
bool ended_its_process(const Run& run, const Exception& exception);

// Whether it crashed while it was exiting with an exception.
bool is_after_fatal_exception(const Run& run, const Crash& crash);

// The first process's own, or null.
const Exception* exception_that_ended(const Run& run);

// Ctrl-C, or what torchrun makes of a scheduler's signal.
bool is_request_to_stop(const Exception& exception);

// A launcher's, which has no more than the child's status.
bool tells_of_a_failed_child(const Exception& exception);

// gloo's, NCCL's or the store's, when the other end of a connection has gone.
bool tells_of_a_lost_rank(const Exception& exception);

}  // namespace gputrace
