// Each diagnosis is one file that turns the model into findings. verdict.cpp lists them.
#pragma once

#include <vector>

#include "analyzer/diagnoses/finding.h"
#include "analyzer/model/endings.h"
#include "analyzer/model/main_line.h"
#include "analyzer/model/run.h"
#include "analyzer/model/timelines.h"
#include "analyzer/model/wait_graph.h"

namespace gputrace {

// A monitor may have only its own host's processes.
enum class Scope { whole_job, one_host };

struct Evidence {
    const Run& run;
    const WaitGraph& waits;
    const MainLine& line;
    const std::vector<Timeline>& timelines;
    const Findings& earlier;  // of the diagnoses listed before this one
    Scope scope;
};

Findings find_crash(const Evidence& evidence);
Findings find_exhausted_limits(const Evidence& evidence);
Findings find_rank_faults(const Evidence& evidence);
Findings find_deadlocks(const Evidence& evidence);
Findings find_abandoned_locks(const Evidence& evidence);
Findings find_lock_order_inversions(const Evidence& evidence);
Findings find_memory_exhaustion(const Evidence& evidence);
Findings find_sticky_errors(const Evidence& evidence);
Findings find_cuda_after_fork(const Evidence& evidence);
Findings find_failed_calls(const Evidence& evidence);
Findings find_stray_contexts(const Evidence& evidence);
Findings find_failing_workers(const Evidence& evidence);
Findings find_fatal_signal(const Evidence& evidence);
Findings find_killed_worker(const Evidence& evidence);
Findings find_uncaught_exceptions(const Evidence& evidence);
Findings find_first_failure(const Evidence& evidence);
Findings find_blocking_with_gil(const Evidence& evidence);
Findings find_leaks(const Evidence& evidence);
Findings describe_resident_growth(const Evidence& evidence);
Findings describe_failed_tasks(const Evidence& evidence);
Findings describe_failing_exit(const Evidence& evidence);
Findings describe_unfinished_job(const Evidence& evidence);

// Adds to a hang the exception or the shortage that led to it.
void add_antecedents(const Run& run, Findings& findings);

// Moves the blame for a timeout's exception to whoever was awaited.
void add_the_awaited(const Evidence& evidence, Findings& findings);

// Adds to a hang inside a multiprocessing.Manager the clients that wait for its locks.
void add_clients_of_managers(const Evidence& evidence, Findings& findings);

// Adds to a death or a leak the CUDA call whose failure led to it.
void add_failed_calls(const Run& run, const std::vector<Timeline>& timelines, Findings& findings);

// Rewords or drops the findings that are about a profiler rather than the job.
void attribute_to_profiler(const Run& run, Findings& findings);

// Earliest first.
std::vector<const Failure*> failures_of_kind(const Run& run, FailureKind kind);

Finding explain_uncaught(const Run& run, const Exception& exception, Severity severity);

const char* leak_advice(Resource resource);
std::string leak_advice(const Run& run, const Site& site);

// All findings, most important first.
Findings verdict(const Run& run, Scope scope = Scope::whole_job);

// Whether there is an error or a warning.
bool is_alarming(const Findings& findings);

}  // namespace gputrace
