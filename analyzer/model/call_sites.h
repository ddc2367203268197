#pragma once

#include <string>
#include <vector>

#include "analyzer/model/run.h"

namespace gputrace {

struct CallSite {
    std::string call;
    StackRef stack;  // empty for locks, unless a profiler is present, and once a thread has too many sites
    CallTotals totals;
};

// Exact for the whole run, and with a profiler's calls.
std::vector<CallSite> call_sites(const read::Recording& recording);

void add_to(CallTotals& sum, const CallTotals& part);

}  // namespace gputrace
