// The parts of find_first_failure.
#pragma once

#include "analyzer/diagnoses/diagnoses.h"
#include "analyzer/model/scripts.h"

namespace gputrace {

// Whoever started it has gone on to something else. A script's `rm` or `grep` only tidies up.
bool was_tolerated(const Run& run, ProcessId id);

// For a process that failed: whether the job did too, soon after and with no other work between.
bool has_failed_the_job(const Run& run, ProcessId process);

// The worker whose death this exception tells of.
std::optional<Finding> explain_killed_worker(const Run& run, const Exception& exception);

// The processes whose death by a signal made the job exit with a failure and no exception, earliest first.
std::vector<const LastWords*> fatal_kills(const Run& run);
std::string tell_fatal_kill(const Run& run, const LastWords& words);
const char* advice_on_kill(const Run& run, const LastWords& words);

// The job's ranks; or if nothing numbers them, the processes that have joined a process group.
std::vector<ProcessId> peers_in(const Run& run);

// The peer that ended unasked and with no exception, and so made others fail. `fatal` are the exceptions that
// ended processes, all of which are echoes.
std::optional<Finding> explain_departed_rank(const Run& run, const std::vector<const Exception*>& fatal);

// Makes an error of its note.
Finding promote(const Evidence& evidence, const Exception& exception);

}  // namespace gputrace
