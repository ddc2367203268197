// An asyncio loop whose only timers are those of tasks that sleep and print for ever.
#pragma once

#include <optional>
#include <vector>

#include "analyzer/monitor/subject.h"

namespace gputrace::monitor {

// Its other tasks, as they were at one moment at which it slept. Null if it is no such loop.
std::optional<std::vector<AsyncTask>> tasks_beside_tickers(const Subject& subject, Instruments& instruments);

}  // namespace gputrace::monitor
