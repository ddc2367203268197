// What the exception that ends a process says about whose fault that is.
#pragma once

#include "analyzer/model/run.h"

namespace gputrace {

inline bool has_failed(const Ending& ending) {
    return ending.kind == Ending::Kind::exited && ending.code != 0;
}

// The one that killed it, or that its status stands for; otherwise not positive.
inline int signal_behind(const Ending& ending) {
    return ending.kind == Ending::Kind::killed ? ending.code : ending.code - 128;
}

// By a scheduler or a terminal. A handler or a shell turns the signal into a status.
bool was_told_to_stop(const Ending& ending);

// Also if the process then crashed on its way out, or its launcher stopped it first. An interactive session
// prints its exceptions in the same way, and goes on.
bool ended_its_process(const Run& run, const Exception& exception);

// By a thread that has since ended.
inline bool was_raised_by(const Exception& exception, const Thread& thread) {
    return exception.is_of(thread) && thread.ended >= exception.time;
}

// Or null.
const Exception* exception_that_ended(const Run& run, ProcessId process);

// For one that the main thread was handling when it left with status 1 from this stack.
bool is_cause_of_exit(const Run& run, const Exception& handled, const Stack& exit);

// Whether it crashed while it was exiting with an exception.
bool is_after_fatal_exception(const Run& run, const Crash& crash);

// Ctrl-C, what torchrun makes of a scheduler's signal, or the loss of workers that all got such a signal.
bool is_request_to_stop(const Run& run, const Exception& exception);

// Whether it could be how a process learns that this one has been killed.
bool tells_of_a_loss(const Exception& exception, const Process& worker);

// It passes through multiprocessing or a DataLoader.
bool comes_from_a_link_to_workers(const Stack& traceback);

// Whether it only tells of the loss of a worker, which has just ended with an exception of its own.
bool echoes_a_worker(const Run& run, const Exception& exception);

// By its type or the usual words.
bool tells_of_a_timeout(const Exception& exception);

// A launcher's, which has no more than the child's status.
bool tells_of_a_failed_child(const Exception& exception);

// By its type or the usual words. A device's name, as in "cuda:0", is not enough.
bool tells_of_a_cuda_error(const Exception& exception);

// gloo's, NCCL's or the store's, when the other end of a connection has gone.
bool tells_of_a_lost_rank(const Exception& exception);

// In so many words.
bool says_a_worker_died(const Exception& exception);
bool has_the_pid_of(const Exception& exception, const Process& worker);

}  // namespace gputrace
