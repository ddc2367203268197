// Each diagnosis is one file that turns the model into findings. verdict.cpp lists them.
#pragma once

#include <vector>

#include "analyzer/diagnoses/finding.h"
#include "analyzer/model/run.h"
#include "analyzer/model/wait_graph.h"

namespace gputrace {

struct Evidence {
    const Run& run;
    const WaitGraph& waits;
    const Findings& earlier;  // of the diagnoses listed before this one
};

Findings find_crash(const Evidence& evidence);
Findings find_deadlocks(const Evidence& evidence);
Findings find_abandoned_locks(const Evidence& evidence);
Findings find_lock_order_inversions(const Evidence& evidence);
Findings find_leaks(const Evidence& evidence);
Findings describe_unfinished_job(const Evidence& evidence);

// All findings, most important first.
Findings verdict(const Run& run);

// Whether there is an error or a warning.
bool is_alarming(const Findings& findings);

}  // namespace gputrace
